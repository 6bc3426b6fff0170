/*
 * text_file.h
 *	  Read a file as lines of UTF-8.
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

	char chunk[TEXT_CHUNK_BYTES];
	size_t next;
	size_t length;
	long next_line;
	bool after_return;
} TextFile;

/* All or part of one line, valid until the next. */
typedef struct Piece
{
	const char *start;
	size_t length;
	long line;
	bool ends_line;
} Piece;

extern bool text_open(TextFile *text, FILE *file);
extern const char *text_peek(TextFile *text);
extern bool text_next(TextFile *text, Piece *piece);
extern void text_close(TextFile *text);

#endif
