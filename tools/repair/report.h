/*
 * report.h
 *	  What reorg_repair says, all of it on standard error.
 */
#ifndef REPAIR_REPORT_H
#define REPAIR_REPORT_H

#include <stdio.h>

#define report(format, ...) \
	((void) fprintf(stderr, "reorg_repair: " format "\n", ##__VA_ARGS__))

#endif
