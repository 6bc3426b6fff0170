/*
 * shared.h
 *	  Small structs in the server's spare shared memory.
 */
#ifndef REORG_BASE_SHARED_H
#define REORG_BASE_SHARED_H

extern void *shared_attach(const char *name, Size size);
extern void *shared_try_attach(const char *name, Size size);

#endif
