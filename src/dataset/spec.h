/*
 * spec.h
 *	  Read the jsonb that defines an event table.
 */
#ifndef REORG_DATASET_SPEC_H
#define REORG_DATASET_SPEC_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

extern JsonbValue *spec_member(Jsonb *spec, const char *name);
extern char *spec_string(Jsonb *spec, const char *name);
extern List *spec_strings(Jsonb *spec, const char *name);
extern bool spec_flag(Jsonb *spec, const char *name);
extern Oid spec_relation(Jsonb *spec, const char *name);
extern Jsonb *spec_from_text(const char *json);
extern Jsonb *spec_with(Jsonb *spec, const char *name, const char *value);
extern Jsonb *spec_with_list(Jsonb *spec, const char *name, List *values);
extern char *quoted_list(List *names);

#endif
