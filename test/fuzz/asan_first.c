/*
 * asan_first.c
 *	  Start AddressSanitizer before any other library's constructor runs.
 *
 * Otherwise it starts within a newlocale() of one of the server's libraries, and
 * leaves a lock in glibc that the server then waits on for ever.
 */
#include <stdlib.h>

__attribute__((constructor)) static void
allocate_once(void)
{
	void *volatile memory = malloc(1);

	free(memory);
}
