/*
 * utf8.h
 *	  A log's string as text in the database's encoding, if it can be one.
 */
#ifndef REORG_ABI_UTF8_H
#define REORG_ABI_UTF8_H

extern text *abi_text_from_utf8(const char *string, int length);

#endif
