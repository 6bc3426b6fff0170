/*
 * key.c
 *	  Comparing and hashing the primary key of a state table.
 *
 * Equal keys need not have the same bytes: 1.0 and 1.00, or two spellings of a citext.
 * A primary key always has its types' default operator classes, so those decide.
 */
#include "postgres.h"

#include "access/hash.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "state/key.h"

static TypeCacheEntry *
operators_of(Oid type)
{
	return lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY | TYPECACHE_EQ_OPR_FINFO |
									   TYPECACHE_HASH_OPFAMILY | TYPECACHE_HASH_PROC_FINFO);
}

static void
add_to_scheme(StateKey *key, const void *bytes, Size length)
{
	key->scheme = (int64) hash_bytes_extended(bytes, (int) length, (uint64) key->scheme);
}

/* Such a collation hashes its sort keys, which differ between releases of its library. */
static void
add_collation_version(StateKey *key, Oid collation)
{
	text *version;

	if (!OidIsValid(collation) || get_collation_isdeterministic(collation))
		return;
	version = DatumGetTextPP(
		OidFunctionCall1(F_PG_COLLATION_ACTUAL_VERSION, ObjectIdGetDatum(collation)));
	add_to_scheme(key, VARDATA_ANY(version), VARSIZE_ANY_EXHDR(version));
}

static void
add_column(StateKey *key, Form_pg_attribute attribute)
{
	KeyMatcher *matcher = &key->matchers[key->ncolumns];
	int32 typmod = attribute->atttypmod;
	Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);
	TypeCacheEntry *operators = operators_of(type);
	int64 traits[] = {attribute->attnum, type, typmod, attribute->attcollation,
					  operators->hash_proc};

	key->columns[key->ncolumns++] =
		(KeyColumn){pstrdup(NameStr(attribute->attname)), attribute->attnum - 1, type,
					attribute->attlen, attribute->attbyval};
	fmgr_info_copy(&matcher->equal, &operators->eq_opr_finfo, CurrentMemoryContext);
	fmgr_info_copy(&matcher->hash, &operators->hash_proc_finfo, CurrentMemoryContext);
	matcher->collation = attribute->attcollation;

	add_to_scheme(key, traits, sizeof(traits));
	add_collation_version(key, attribute->attcollation);
}

/*
 * A hash may depend on OIDs and on the locale, as an enum's and a citext's do. So the
 * scheme is another in a restored dump, or on a subscriber.
 */
StateKey *
state_key_of(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	Bitmapset *columns = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	StateKey *key = palloc0(sizeof(StateKey));
	uint64 origin[] = {GetSystemIdentifier(), relid};
	int member = -1;

	key->columns = palloc(bms_num_members(columns) * sizeof(KeyColumn));
	key->matchers = palloc(bms_num_members(columns) * sizeof(KeyMatcher));
	add_to_scheme(key, origin, sizeof(origin));
	while ((member = bms_next_member(columns, member)) >= 0)
		add_column(key, TupleDescAttr(RelationGetDescr(table),
									  member + FirstLowInvalidHeapAttributeNumber - 1));
	table_close(table, NoLock);
	return key;
}

/* False unless values of that type can be compared with the column, and hash as it does. */
bool
key_matcher_for(const StateKey *key, int column, Oid type, KeyMatcher *matcher)
{
	TypeCacheEntry *own = operators_of(key->columns[column].type);
	Oid equal;
	Oid hash;

	*matcher = key->matchers[column];
	if (type == own->type_id ||
		(type == own->btree_opintype && !IsPolymorphicType(type) && type != RECORDOID))
		return true;

	/* A name's hash ignores the collation, where a text's may not. */
	if (OidIsValid(matcher->collation) || !OidIsValid(own->hash_proc))
		return false;
	equal = get_opfamily_member(own->btree_opf, own->btree_opintype, type,
								BTEqualStrategyNumber);
	hash = get_opfamily_proc(own->hash_opf, type, type, HASHSTANDARD_PROC);
	if (!OidIsValid(hash) || !op_in_opfamily(equal, own->hash_opf) ||
		get_typtype(type) == TYPTYPE_PSEUDO)
		return false;
	fmgr_info(get_opcode(equal), &matcher->equal);
	fmgr_info(hash, &matcher->hash);
	return true;
}

uint32
state_key_hash(const StateKey *key, KeyMatcher *matchers, const Datum *values)
{
	uint32 hash = 0;

	for (int i = 0; i < key->ncolumns; i++)
		if (OidIsValid(matchers[i].hash.fn_oid))
			hash = murmurhash32(
				hash ^ DatumGetUInt32(FunctionCall1Coll(&matchers[i].hash,
														matchers[i].collation, values[i])));
	return hash;
}

/* The matchers are for the types of "other". */
bool
state_keys_match(const StateKey *key, KeyMatcher *matchers, const Datum *own,
				 const Datum *other)
{
	for (int i = 0; i < key->ncolumns; i++)
		if (!DatumGetBool(FunctionCall2Coll(&matchers[i].equal, matchers[i].collation,
											own[i], other[i])))
			return false;
	return true;
}

SQL_FUNCTION(reorg_guard_key_is_hashable);

/* reorg_guard.key_is_hashable(tbl) */
Datum
reorg_guard_key_is_hashable(PG_FUNCTION_ARGS)
{
	StateKey *key = state_key_of(PG_GETARG_OID(0));
	bool hashable = key->ncolumns > 0;

	for (int i = 0; i < key->ncolumns; i++)
		hashable &= OidIsValid(key->matchers[i].hash.fn_oid);
	PG_RETURN_BOOL(hashable);
}
