/*
 * fate_table.c
 *	  Print the fate of every combination of evidence, policy and occasion, as CSV.
 */
#include <stdio.h>

#include "verdict/fate.h"

#define FLAGS 12

static void
print_case(OccasionKind occasion, Standing standing, Reach reach, unsigned flags)
{
	Evidence row = {.standing = standing, .reach = reach};
	Policy policy;
	bool *inputs[FLAGS] = {&policy.retracts, &policy.owned,		&row.has_hash,
						   &row.recorded,	 &row.was_released, &row.above_tip,
						   &row.released,	 &row.deep,			&row.verified,
						   &row.owed,		 &row.marked,		&row.released_before};
	Fate fate;

	printf("%d,%d,%d", occasion, standing, reach);
	for (int i = 0; i < FLAGS; i++)
	{
		*inputs[i] = (flags >> i) & 1;
		printf(",%d", *inputs[i]);
	}
	fate = fate_of(&row, policy, occasion);
	printf(",%d,%d,%d,%c,%d,%d\n", fate.shown, fate.action, fate.tally, fate.cause,
		   fate.refill, fate.needs_mark);
}

int
main(void)
{
	for (OccasionKind occasion = 0; occasion <= OCCASION_HEADER_LOST; occasion++)
		for (Standing standing = 0; standing <= STANDING_SUPERSEDED; standing++)
			for (Reach reach = 0; reach <= REACH_BLIND; reach++)
				for (unsigned flags = 0; flags < 1U << FLAGS; flags++)
					print_case(occasion, standing, reach, flags);
	return 0;
}
