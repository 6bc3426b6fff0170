/*
 * driver.c
 *	  Run statements through libpq, and time them without an interpreter in the way.
 *
 * Standard input is triples of NUL-terminated strings: a tag, a statement, and
 * data in case it is a COPY. For each tagged statement, prints the tag and seconds.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <libpq-fe.h>

typedef struct Field
{
	char *text;
	size_t capacity;
} Field;

static double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

static int
read_field(Field *field)
{
	return getdelim(&field->text, &field->capacity, '\0', stdin) > 0;
}

static void
execute(PGconn *connection, const char *statement, const char *data)
{
	PGresult *result;

	PQsendQuery(connection, statement);
	while ((result = PQgetResult(connection)) != NULL)
	{
		if (PQresultStatus(result) == PGRES_COPY_IN)
		{
			PQputCopyData(connection, data, (int) strlen(data));
			PQputCopyEnd(connection, NULL);
		}
		else if (PQresultStatus(result) == PGRES_FATAL_ERROR)
		{
			(void) fprintf(stderr, "%.200s\n%s", statement, PQresultErrorMessage(result));
			exit(EXIT_FAILURE);
		}
		PQclear(result);
	}
}

int
main(void)
{
	PGconn *connection = PQconnectdb("");
	Field tag = {0};
	Field statement = {0};
	Field data = {0};

	if (PQstatus(connection) != CONNECTION_OK)
	{
		(void) fputs(PQerrorMessage(connection), stderr);
		return EXIT_FAILURE;
	}
	while (read_field(&tag) && read_field(&statement) && read_field(&data))
	{
		double start = now();

		execute(connection, statement.text, data.text);
		if (tag.text[0] != '\0')
			printf("%s\t%.9f\n", tag.text, now() - start);
	}
	free(tag.text);
	free(statement.text);
	free(data.text);
	PQfinish(connection);
	return EXIT_SUCCESS;
}
