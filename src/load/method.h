/*
 * method.h
 *	  Choose a range's source, and how far it is believed.
 */
#ifndef REORG_LOAD_METHOD_H
#define REORG_LOAD_METHOD_H

#include "load/job.h"

extern bool can_prove(const Loading *loading);
extern Availability choose_source(List *jobs, SourceWish wish, bool is_recent,
								  Source **chosen);
extern Method choose_method(List *jobs, const Source *source, int64 height, bool is_recent);
extern void method_note_range(List *jobs, const Fetch *fetch);
extern void method_note_answer(List *jobs, const Fetch *fetch);
extern void method_note_failure(List *jobs, const Fetch *fetch);

#endif
