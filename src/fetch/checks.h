/*
 * checks.h
 *	  Decide which of a fetch's blocks to examine, and act on what is found.
 */
#ifndef REORG_FETCH_CHECKS_H
#define REORG_FETCH_CHECKS_H

#include "fetch/fetch.h"

extern Exam *exam_at(const Fetch *fetch, int64 height);
extern Exam *add_exam(Fetch *fetch, int64 height);
extern void ask_opinion(Fetch *fetch, int64 height);
extern void examine_each_block(Fetch *fetch, const Chain *chain);
extern List *open_exams(const Fetch *fetch);
extern void prove_blocks(Fetch *fetch);
extern void check_logs(Fetch *fetch);
extern Standard standard_at(const Fetch *fetch, int64 height);
extern bool is_confirmed_at(const Fetch *fetch, int64 height);

#endif
