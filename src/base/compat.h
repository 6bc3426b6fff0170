/*
 * compat.h
 *	  Every difference between PostgreSQL 14 and 18 that the extension meets.
 */
#ifndef REORG_BASE_COMPAT_H
#define REORG_BASE_COMPAT_H

#if PG_VERSION_NUM < 140000
#error "reorg_guard needs PostgreSQL 14 or later"
#endif

/* Before 16, PG_FUNCTION_INFO_V1 does not export the function itself. */
#define SQL_FUNCTION(name) \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS); \
	PG_FUNCTION_INFO_V1(name)

#if PG_VERSION_NUM >= 150000
#define analyze_statement parse_analyze_fixedparams
#else
#define analyze_statement parse_analyze
#define MarkGUCPrefixReserved(prefix) EmitWarningsOnPlaceholders(prefix)
#endif

#if PG_VERSION_NUM >= 160000
#include "catalog/pg_namespace.h"
#include "varatt.h"
#define relation_was_rewritten(rel) \
	((rel)->rd_firstRelfilelocatorSubid != InvalidSubTransactionId)
#define owns_relation(relid, role) object_ownercheck(RelationRelationId, relid, role)
#define owns_schema(schema, role) object_ownercheck(NamespaceRelationId, schema, role)
#define serialize_range(type, lower, upper) range_serialize(type, lower, upper, false, NULL)
#define next_sorted_datum(sort, value, isnull) \
	tuplesort_getdatum(sort, true, true, value, isnull, NULL)
#define insert_index_entries(target, slot, estate) \
	ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL, false)
#define needs_no_permission(entry) ((entry)->perminfoindex = 0)
#define columns_read(query, entry) \
	(getRTEPermissionInfo((query)->rteperminfos, entry)->selectedCols)
#else
#define relation_was_rewritten(rel) \
	((rel)->rd_firstRelfilenodeSubid != InvalidSubTransactionId)
#define owns_relation(relid, role) pg_class_ownercheck(relid, role)
#define owns_schema(schema, role) pg_namespace_ownercheck(schema, role)
#define serialize_range(type, lower, upper) range_serialize(type, lower, upper, false)
#define next_sorted_datum(sort, value, isnull) \
	tuplesort_getdatum(sort, true, value, isnull, NULL)
#define insert_index_entries(target, slot, estate) \
	ExecInsertIndexTuples(target, slot, estate, false, false, NULL, NIL)
#define needs_no_permission(entry) ((entry)->requiredPerms = 0)
#define columns_read(query, entry) ((entry)->selectedCols)
#endif

#if PG_VERSION_NUM >= 170000
#define sets_expression(command) ((command)->subtype == AT_SetExpression)
#define process_of_virtual_xid(vxid) ProcNumberGetProc((vxid).procNumber)
#define make_json_lexer(text, length, encoding) \
	makeJsonLexContextCstringLen(NULL, text, length, encoding, false)
#define create_wait_set(events) CreateWaitEventSet(NULL, events)
#else
#define sets_expression(command) false
#define process_of_virtual_xid(vxid) BackendIdGetProc((vxid).backendId)
#define make_json_lexer(text, length, encoding) \
	makeJsonLexContextCstringLen(text, length, encoding, false)
#define create_wait_set(events) CreateWaitEventSet(CurrentMemoryContext, events)
#endif

#if PG_VERSION_NUM >= 180000
#define begin_index_scan(rel, index, snapshot, nkeys) \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0)
#define run_executor(query) ExecutorRun(query, ForwardScanDirection, 0)
#else
#define begin_index_scan(rel, index, snapshot, nkeys) \
	index_beginscan(rel, index, snapshot, nkeys, 0)
#define run_executor(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#endif

#endif
