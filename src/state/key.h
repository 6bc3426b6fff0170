/*
 * key.h
 *	  Comparing and hashing the primary key of a state table.
 */
#ifndef REORG_STATE_KEY_H
#define REORG_STATE_KEY_H

#include "fmgr.h"
#include "utils/relcache.h"

/* How values of one type are matched with a column of the key. */
typedef struct KeyMatcher
{
	FmgrInfo equal; /* takes the column's value first */
	FmgrInfo hash;	/* its fn_oid is invalid if the type has no hash function */
	Oid collation;
} KeyMatcher;

typedef struct KeyColumn
{
	char *name;
	int place; /* its index in the table's rows */
	Oid type;  /* under any domain */
	int16 length;
	bool by_value;
} KeyColumn;

/* The columns are in the table's order. There are none if it has lost its key. */
typedef struct StateKey
{
	int ncolumns;
	KeyColumn *columns;
	KeyMatcher *matchers; /* for the columns' own values */
	int64 scheme;		  /* stored hashes mean something only while this is the same */
} StateKey;

extern StateKey *state_key_of(Oid relid);
extern bool key_matcher_for(const StateKey *key, int column, Oid type, KeyMatcher *matcher);
extern uint32 state_key_hash(const StateKey *key, KeyMatcher *matchers,
							 const Datum *values);
extern bool state_keys_match(const StateKey *key, KeyMatcher *matchers, const Datum *own,
							 const Datum *other);

#endif
