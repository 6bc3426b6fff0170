/*
 * columns.h
 *	  Which column or key of a file holds which field of a header.
 */
#ifndef REORG_COLUMNS_H
#define REORG_COLUMNS_H

#include <stdbool.h>

/* In the order of reorg_record_block()'s arguments. */
typedef enum HeaderField
{
	FIELD_CHAIN,
	FIELD_HEIGHT,
	FIELD_HASH,
	FIELD_PARENT,
	FIELD_WORK,
	FIELD_TIME,
	HEADER_FIELDS
} HeaderField;

typedef struct ColumnChoices
{
	const char *names[HEADER_FIELDS]; /* NULL for any of its usual names */
	bool is_skipped[HEADER_FIELDS];
} ColumnChoices;

/* A file may lack it, and a line may leave it empty. */
static inline bool
is_optional(HeaderField field)
{
	return field >= FIELD_PARENT;
}

extern const char *field_name(HeaderField field);
extern HeaderField field_named(const char *title);
extern HeaderField field_of_column(const ColumnChoices *choices, const char *title);

#endif
