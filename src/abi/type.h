/*
 * type.h
 *	  The ABI's types: their names, and the room that they take in a log.
 */
#ifndef REORG_ABI_TYPE_H
#define REORG_ABI_TYPE_H

#include "lib/stringinfo.h"

#include "abi/abi.h"

/* Far above any real event, and low enough that no size overflows. */
#define ABI_MAX_TEXT_BYTES (1024 * 1024)
#define ABI_MAX_CONTRACT_BYTES (32 * 1024 * 1024)
#define ABI_MAX_NAME_BYTES 255
#define ABI_MAX_DEPTH 32
#define ABI_MAX_FIELDS 1000
#define ABI_MAX_ARRAY_LENGTH 1000000
#define ABI_MAX_HEADS_MB 32

extern AbiType *abi_elementary_type(const char *name, const char **hint);
extern AbiType *abi_array_type(AbiType *element, int length);
extern AbiType *abi_tuple_type(List *fields);
extern void abi_spell_type(StringInfo out, const AbiType *type, bool with_names);
extern void abi_spell_fields(StringInfo out, const List *fields, bool with_names);

static inline bool
abi_is_number(const AbiType *type)
{
	return type->kind == ABI_UINT || type->kind == ABI_INT;
}

static inline bool
abi_is_compound(const AbiType *type)
{
	return type->kind == ABI_ARRAY || type->kind == ABI_TUPLE;
}

/* Any other type, when indexed, leaves only its hash in the topic. */
static inline bool
abi_is_word(const AbiType *type)
{
	return type->size > 0;
}

/* The room that it takes in the array or tuple that holds it. */
static inline int64
abi_head_size(const AbiType *type)
{
	return type->dynamic || abi_is_word(type) ? ABI_WORD : type->heads_size;
}

#endif
