/*
 * proving.c
 *	  Prints the microseconds that the loader's code takes to read and prove receipts.
 *
 * Its input is one line: {"header": ..., "receipts": [...]}.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "proof/receipts.h"

#define ROUNDS 500
#define ARENA_BYTES (64 << 20)

static _Alignas(Json) char arena[ARENA_BYTES];
static size_t used = 0;

static void *
allocate(size_t size)
{
	if (size > ARENA_BYTES - used)
		abort();
	used += size;
	return arena + used - size;
}

static double
microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double) now.tv_sec * 1e6 + (double) now.tv_nsec / 1e3;
}

static bool
proves(const Json *block)
{
	const Json *receipts = json_first(json_field(block, "receipts"));
	Commitment commitment;
	Covered covered;

	commitment_read(&commitment, json_field(block, "header"));
	return receipts_prove(&commitment, receipts, allocate(receipts_scratch_bytes(receipts)),
						  &covered) == RECEIPTS_PROVED;
}

int
main(void)
{
	char *text = NULL;
	size_t size = 0;
	ssize_t length = getline(&text, &size, stdin);
	double reading = 0;
	double proving = 0;
	bool is_proved = length > 0;

	for (int round = 0; round < ROUNDS && is_proved; round++, used = 0)
	{
		bool too_many_values;
		double start = microseconds();
		const Json *block = json_read(text, (int) length, true, allocate, &too_many_values);
		double middle = microseconds();

		is_proved = proves(block);
		proving += microseconds() - middle;
		reading += middle - start;
	}
	free(text);
	return printf("%f %f\n", reading / ROUNDS, proving / ROUNDS) < 0 || !is_proved;
}
