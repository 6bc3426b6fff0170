/*
 * text_file.h
 *	  Read a file as UTF-8.
 */
#ifndef REORG_TEXT_FILE_H
#define REORG_TEXT_FILE_H

#include <stdbool.h>
#include <stdio.h>

#include <unicode/ucnv.h>

#define TEXT_CHUNK_BYTES 8192

typedef struct TextFile
{
	FILE *file;
	long bytes_read;
	UConverter *from;
	UConverter *to;

	char raw[TEXT_CHUNK_BYTES];
	const char *raw_next;
	const char *raw_end;
	UChar pivot[TEXT_CHUNK_BYTES];
	UChar *pivot_next;
	UChar *pivot_end;
	bool at_end;
} TextFile;

extern bool text_open(TextFile *text, FILE *file);
extern size_t text_read(TextFile *text, char *buffer, size_t size);
extern void text_close(TextFile *text);

#endif
