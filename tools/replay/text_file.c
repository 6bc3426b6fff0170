/*
 * text_file.c
 *	  Read a file as lines of UTF-8.
 */
#include <string.h>

#include <unicode/ucsdet.h>

#include "text_file.h"

/* From this to itself, bytes pass unchanged: the server refuses any that are not UTF-8. */
#define UNCHANGED "ISO-8859-1"

/* Of 100. ICU gives any bytes at all a small chance of being UTF-16. */
#define LEAST_CONFIDENCE 50

#define END_OF_FILE_MARK 0x1A

static void
read_chunk(TextFile *text)
{
	size_t length = fread(text->raw, 1, sizeof(text->raw), text->file);

	text->bytes_read += (long) length;
	text->raw_next = text->raw;
	text->raw_end = text->raw + length;
}

bool
text_open(TextFile *text, FILE *file)
{
	UErrorCode status = U_ZERO_ERROR;
	UCharsetDetector *detector = ucsdet_open(&status);
	const UCharsetMatch *match;
	int32_t mark_length = 0;
	bool is_wide;

	*text = (TextFile){.file = file, .pivot_next = text->pivot, .pivot_end = text->pivot};
	text->next_line = 1;
	read_chunk(text);
	ucnv_detectUnicodeSignature(text->raw, (int32_t) text->bytes_read, &mark_length,
								&status);
	text->raw_next += mark_length;

	ucsdet_setText(detector, text->raw, (int32_t) text->bytes_read, &status);
	match = ucsdet_detect(detector, &status);
	is_wide = match != NULL && strncmp(ucsdet_getName(match, &status), "UTF-16", 6) == 0 &&
			  ucsdet_getConfidence(match, &status) >= LEAST_CONFIDENCE;

	/* Finding no encoding at all is not a failure. */
	status = U_ZERO_ERROR;
	text->from = ucnv_open(is_wide ? ucsdet_getName(match, &status) : UNCHANGED, &status);
	text->to = ucnv_open(is_wide ? "UTF-8" : UNCHANGED, &status);
	ucsdet_close(detector);
	return U_SUCCESS(status);
}

/* 0 at the end of the file, or if it cannot be read. */
static size_t
convert(TextFile *text, char *buffer, size_t size)
{
	char *filled = buffer;

	while (filled == buffer && !text->at_end)
	{
		UErrorCode status = U_ZERO_ERROR;
		bool is_last;

		if (text->raw_next == text->raw_end)
			read_chunk(text);
		is_last = text->raw_next == text->raw_end;
		ucnv_convertEx(text->to, text->from, &filled, buffer + size, &text->raw_next,
					   text->raw_end, text->pivot, &text->pivot_next, &text->pivot_end,
					   text->pivot + TEXT_CHUNK_BYTES, false, (UBool) is_last, &status);
		text->at_end = is_last && status != U_BUFFER_OVERFLOW_ERROR;
	}
	return (size_t) (filled - buffer);
}

/* What is next in the file, as far as one chunk goes. It stays to be read. */
const char *
text_peek(TextFile *text)
{
	if (text->next == text->length)
	{
		text->next = 0;
		text->length = convert(text, text->chunk, sizeof(text->chunk) - 1);
		text->chunk[text->length] = '\0';
	}
	return text->chunk + text->next;
}

/* False at the end of the file, or if it cannot be read. */
bool
text_next(TextFile *text, Piece *piece)
{
	const char *start = text_peek(text);
	size_t length = 0;
	char last = 0;

	while (text->next + length < text->length && last != '\r' && last != '\n' &&
		   start[length] != END_OF_FILE_MARK)
		last = start[length++];
	if (length == 0)
		return false;

	*piece = (Piece){start, length, text->next_line, last == '\r' || last == '\n'};
	text->next += length;
	text->next_line += piece->ends_line && !(text->after_return && length == 1);
	text->after_return = last == '\r';
	return true;
}

void
text_close(TextFile *text)
{
	ucnv_close(text->from);
	ucnv_close(text->to);
}
