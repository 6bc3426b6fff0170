/*
 * json_lines.c
 *	  The members of the object on each line of a JSON Lines file.
 *
 * YAJL builds no tree and hands over numbers as they were written. So a block's
 * transactions take no memory, and an integer of any size stays exact.
 */
#include <string.h>

#include "json_lines.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define ONE_A_LINE "Hint: Write one object a line, as jq -c "

static int
visit(JsonLines *lines, JsonKind kind, const char *text, size_t length)
{
	JsonMember member = {lines->path, kind, text, length};

	if (lines->depth == 0 || lines->hidden_from > 0 || lines->is_nameless)
		return true;
	return lines->visit(&member, lines->context);
}

static int
on_null(void *lines)
{
	return visit(lines, JSON_NULL, "", 0);
}

static int
on_boolean(void *lines, int value)
{
	return visit(lines, JSON_OTHER, "", 0);
}

static int
on_number(void *lines, const char *text, size_t length)
{
	return visit(lines, JSON_NUMBER, text, length);
}

static int
on_string(void *lines, const unsigned char *text, size_t length)
{
	return visit(lines, JSON_STRING, (const char *) text, length);
}

static int
descend(JsonLines *lines, bool is_array)
{
	if (!visit(lines, JSON_OTHER, "", 0))
		return false;
	lines->depth++;
	if (lines->hidden_from > 0)
		return true;

	if (is_array || lines->depth > JSON_MAX_DEPTH || lines->is_nameless)
		lines->hidden_from = lines->depth;
	else
		lines->path_starts[lines->depth] = lines->depth == 1 ? 0 : strlen(lines->path) + 1;
	return true;
}

static int
on_object(void *lines)
{
	return descend(lines, false);
}

static int
on_array(void *lines)
{
	return descend(lines, true);
}

static int
on_end(void *context)
{
	JsonLines *lines = context;

	if (lines->hidden_from == lines->depth--)
		lines->hidden_from = 0;
	return true;
}

/* A member whose path cannot be held is nobody's field. */
static int
on_key(void *context, const unsigned char *key, size_t length)
{
	JsonLines *lines = context;
	size_t start;

	lines->has_members = true;
	if (lines->hidden_from > 0)
		return true;

	start = lines->path_starts[lines->depth];
	lines->is_nameless =
		start + length >= JSON_PATH_BYTES || memchr(key, '\0', length) != NULL;
	if (lines->is_nameless)
		return true;
	if (start > 0)
		lines->path[start - 1] = '.';
	memcpy(lines->path + start, key, length);
	lines->path[start + length] = '\0';
	return true;
}

static bool
begin_object(JsonLines *lines, char first)
{
	static const yajl_callbacks callbacks = {
		.yajl_null = on_null,
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_object,
		.yajl_map_key = on_key,
		.yajl_end_map = on_end,
		.yajl_start_array = on_array,
		.yajl_end_array = on_end,
	};

	if (first == '[')
		return fail(lines->source,
					"this is a JSON array, not JSON Lines\n" ONE_A_LINE "'.[]' does.");
	if (first != '{')
		return fail(lines->source, "it is not a JSON object");

	lines->parser = yajl_alloc(&callbacks, NULL, lines);
	if (lines->parser == NULL)
		return fail(lines->source, "out of memory");

	/* The server checks what we keep, and the rest does not matter. */
	(void) yajl_config(lines->parser, yajl_dont_validate_strings, 1);
	lines->has_members = lines->is_nameless = false;
	lines->depth = lines->hidden_from = 0;
	lines->used = 0;
	return true;
}

static bool
parse_buffer(JsonLines *lines)
{
	yajl_status status =
		yajl_parse(lines->parser, (unsigned char *) lines->buffer, lines->used);
	unsigned char *reason;

	lines->used = 0;
	if (status != yajl_status_error)
		return status == yajl_status_ok;
	if (lines->depth == 0)
		return fail(lines->source,
					"more follows the object on this line\n" ONE_A_LINE ". does.");

	reason = yajl_get_error(lines->parser, false, NULL, 0);
	if (reason == NULL)
		return fail(lines->source, "out of memory");
	(void) fail(lines->source, "it is not valid JSON: %.*s",
				(int) strcspn((char *) reason, "\n"), reason);
	yajl_free_error(lines->parser, reason);
	return false;
}

/* YAJL scans an unfinished string from its start at each call, so calls are kept few. */
static bool
add_piece(JsonLines *lines, const Piece *piece)
{
	const char *next = piece->start;
	const char *end = next + piece->length - piece->ends_line;

	if (lines->parser == NULL)
	{
		lines->source->line = piece->line;

		/* Files that were joined repeat their mark. */
		if (strncmp(next, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
			next += strlen(BYTE_ORDER_MARK);
		next += strspn(next, " \t");
		if (next >= end)
			return true;
		if (!begin_object(lines, *next))
			return false;
	}
	if (lines->used + (end - next) >= JSON_BUFFER_BYTES && !parse_buffer(lines))
		return false;
	memcpy(lines->buffer + lines->used, next, end - next);
	lines->used += end - next;
	return true;
}

static bool
end_object(JsonLines *lines)
{
	if (!parse_buffer(lines))
		return false;
	if (!lines->has_members && lines->depth > 0)
		return fail(lines->source,
					"this is pretty-printed JSON, not JSON Lines\n" ONE_A_LINE ". does.");
	if (lines->depth > 0)
		return fail(lines->source, "the object does not end on this line; it is cut short, "
								   "or pretty-printed\n" ONE_A_LINE ". does.");
	return yajl_complete_parse(lines->parser) == yajl_status_ok ||
		   fail(lines->source, "more follows the object on this line");
}

void
json_lines_open(JsonLines *lines, Source *source, TextFile *text, JsonVisitor visitor,
				void *context)
{
	lines->source = source;
	lines->text = text;
	lines->visit = visitor;
	lines->context = context;
	lines->parser = NULL;
}

/* Visit the next line's members. False at the end of the file, or with an error set. */
bool
json_lines_next(JsonLines *lines)
{
	Piece piece = {0};
	bool is_sound = true;

	while (is_sound && !(piece.ends_line && lines->parser != NULL) &&
		   text_next(lines->text, &piece))
		is_sound = add_piece(lines, &piece);
	if (ferror(lines->text->file))
		is_sound = fail(lines->source, "the file could not be read");
	if (lines->parser == NULL)
		return false;

	is_sound = is_sound && end_object(lines);
	yajl_free(lines->parser);
	lines->parser = NULL;
	return is_sound;
}
