/*
 * values.c
 *	  Numbers and times, as programs and spreadsheets spell them.
 *
 * A spreadsheet rounds long numbers and rewrites dates. Where the value that was
 * meant is still there it is used, and where it is lost or in doubt it is refused.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "values.h"

#define NO_BREAK_SPACE "\xC2\xA0"

#define SECONDS_DIGITS 10
#define MILLISECONDS_DIGITS 13

bool
means_nothing(const char *value)
{
	static const char *const spellings[] = {"",	   "null", "none", "nan",
											"n/a", "na",   "\\n",  "-"};

	for (size_t i = 0; i < sizeof(spellings) / sizeof(*spellings); i++)
		if (strcasecmp(value, spellings[i]) == 0)
			return true;
	return false;
}

/* As in 2.12183E+20, which is all that a spreadsheet keeps of a long number. */
bool
is_rounded(const char *value)
{
	size_t mantissa = strspn(value, DIGITS ".,");
	const char *exponent = value + mantissa;

	return mantissa > 0 && toupper((unsigned char) exponent[0]) == 'E' &&
		   exponent[1] == '+';
}

/* The length of the mark between groups of digits that starts here, or 0. */
static size_t
group_mark(const char *at)
{
	static const char *const marks[] = {
		",", ".", " ", "'", "_", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"};

	for (size_t i = 0; i < sizeof(marks) / sizeof(*marks); i++)
	{
		size_t length = strlen(marks[i]);

		if (strncmp(at, marks[i], length) == 0 && strspn(at + length, DIGITS) == 3)
			return length;
	}
	return 0;
}

/* Copy the digits of a whole number, which may be grouped in threes or end in .0. */
static bool
whole_number(const char *value, char *digits)
{
	size_t length = 0;

	/* 5.000 is five to some and five thousand to others. */
	size_t leading = strspn(value, DIGITS);

	if (leading == 0 || (leading <= 3 && strcmp(value + leading, ".000") == 0))
		return false;
	while (length < NUMBER_BYTES - 1)
	{
		if (isdigit((unsigned char) *value))
			digits[length++] = *value++;
		else if (leading <= 3 && group_mark(value) > 0)
			value += group_mark(value);
		else
			break;
	}
	digits[length] = '\0';
	if (*value == '.' || *value == ',')
		value += 1 + strspn(value + 1, "0");
	return *value == '\0';
}

/* Work does not fit in 64 bits, so multiply out by digits. They are right-aligned. */
static bool
hex_number(const char *hex, char *digits)
{
	char *const end = digits + NUMBER_BYTES - 1;
	char *start = end - 1;

	*start = '0';
	*end = '\0';
	for (; *hex != '\0'; hex++)
	{
		int carry = (int) strtol((char[]){*hex, '\0'}, NULL, 16);

		for (char *digit = end - 1; digit >= start; digit--)
		{
			carry += (*digit - '0') * 16;
			*digit = (char) ('0' + carry % 10);
			carry /= 10;
		}
		for (; carry > 0; carry /= 10)
		{
			if (start == digits)
				return false;
			*--start = (char) ('0' + carry % 10);
		}
	}
	memmove(digits, start, end - start + 1);
	return true;
}

bool
number_as_sql(const char *value, char *digits)
{
	size_t hex_digits =
		strncmp(value, "0x", 2) ? 0 : strspn(value + 2, DIGITS "abcdefABCDEF");

	if (hex_digits > 0 && value[2 + hex_digits] == '\0')
		return hex_number(value + 2, digits);
	return whole_number(value + (*value == '+'), digits);
}

/* Unix time, or a date that starts with its year and so has one meaning. Else NULL. */
const char *
time_as_sql(const char *value, char *buffer)
{
	struct tm parts;
	time_t seconds;

	if (strspn(value, DIGITS) == 4 && (value[4] == '-' || value[4] == '/'))
		return value;
	if (!number_as_sql(value, buffer) ||
		(strlen(buffer) > SECONDS_DIGITS && strlen(buffer) != MILLISECONDS_DIGITS))
		return NULL;

	buffer[SECONDS_DIGITS] = '\0';
	seconds = (time_t) strtoll(buffer, NULL, 10);
	(void) strftime(buffer, NUMBER_BYTES, "%Y-%m-%d %H:%M:%S+00",
					gmtime_r(&seconds, &parts));
	return buffer;
}

char *
trim(char *field)
{
	size_t length;

	for (;;)
		if (*field == ' ' || *field == '\t')
			field++;
		else if (strncmp(field, NO_BREAK_SPACE, 2) == 0)
			field += 2;
		else
			break;

	for (length = strlen(field); length > 0;)
		if (field[length - 1] == ' ' || field[length - 1] == '\t')
			length--;
		else if (length > 1 && strncmp(field + length - 2, NO_BREAK_SPACE, 2) == 0)
			length -= 2;
		else
			break;
	field[length] = '\0';
	return field;
}
