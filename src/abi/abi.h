/*
 * abi.h
 *	  Ethereum's contract ABI: what an event is, and the values in its logs.
 *
 * This is all that other folders need of this one.
 */
#ifndef REORG_ABI_ABI_H
#define REORG_ABI_ABI_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#define ABI_WORD 32
#define ABI_ADDRESS_BYTES 20
#define ABI_MAX_TOPICS 4

/* The length of T[], which each log gives for itself. */
#define ABI_ANY_LENGTH (-1)

typedef enum AbiKind
{
	ABI_UINT, /* with a scale, ufixedMxN */
	ABI_INT,  /* with a scale, fixedMxN */
	ABI_BOOL,
	ABI_ADDRESS,
	ABI_FIXED_BYTES,
	ABI_FUNCTION,
	ABI_BYTES,
	ABI_STRING,
	ABI_ARRAY,
	ABI_TUPLE
} AbiKind;

typedef struct AbiType
{
	AbiKind kind;
	int size;  /* bytes of its word that the value uses; 0 unless it is one word */
	int scale; /* decimal places */

	int length; /* of an array */
	struct AbiType *element;
	List *fields; /* of a tuple: AbiField */

	bool dynamic;	  /* its head is an offset, and the value lies elsewhere */
	int64 heads_size; /* the heads of a tuple's fields, or of a fixed array's elements */
	int depth;		  /* of arrays and tuples, itself included */
	int field_count;  /* at any depth */
} AbiType;

typedef struct AbiField
{
	char *name; /* as given, or NULL */
	AbiType *type;
	bool indexed;

	char *key;	/* inside jsonb: no other field of the tuple has it */
	int topic;	/* which one has it, if it is indexed */
	int64 head; /* where its head lies among those of the other fields */
} AbiField;

typedef struct AbiEvent
{
	char *name;
	List *fields; /* AbiField */
	bool is_anonymous;
	int topic_count; /* including the signature's, unless it is anonymous */
	uint8 signature_hash[ABI_WORD];
	int64 heads_size; /* of the fields that are not indexed */
} AbiEvent;

typedef struct AbiFunction
{
	AbiEvent *call;	  /* its name and its arguments; the hash begins with its selector */
	AbiEvent *result; /* its outputs, which are encoded as a log's data is */
} AbiFunction;

/* An event of a contract's ABI, before it is parsed. */
typedef struct AbiListed
{
	char *name;
	char *declaration;
} AbiListed;

/* listing.c */
extern char *abi_event_names(List *listed);

/* event.c */
extern List *abi_list_events(const char *text);
extern AbiEvent *abi_parse_event(const char *text);
extern char *abi_event_declaration(const AbiEvent *event);
extern char *abi_event_signature(const AbiEvent *event);
extern AbiFunction *abi_parse_function(const char *text);

/* decode.c */
extern Oid abi_column_type(const AbiField *field, bool binary_hashes);
extern bool abi_decode_log(const AbiEvent *event, const uint8 (*topics)[ABI_WORD],
						   const uint8 *data, size_t length, bool binary_hashes,
						   Datum *values, bool *isnull);

/* reader.c */
extern Datum abi_bytes_datum(const uint8 *bytes, size_t length, bool binary_hashes);
extern Datum abi_number_datum(const uint8 word[ABI_WORD]);

/* topic.c */
extern void abi_encode_topic(const AbiField *field, const JsonbValue *scalar,
							 uint8 topic[ABI_WORD]);

#endif
