/*
 * protocol.c
 *	  The list of protocols.
 */
#include "postgres.h"

#include "node/protocol.h"

#define LONGEST_NAME 16

static const Protocol *const protocols[] = {&evm_protocol, &bitcoin_protocol,
											&monero_protocol, &solana_protocol};

const Protocol *
protocol_by_name(const char *name)
{
	StringInfoData known;
	bool is_word;

	initStringInfo(&known);
	for (size_t i = 0; i < lengthof(protocols); i++)
	{
		if (strcmp(protocols[i]->name, name) == 0)
			return protocols[i];
		appendStringInfo(&known, "%s'%s'", i > 0 ? ", " : "", protocols[i]->name);
	}

	/* Swapped arguments would put a secret here. */
	is_word = strlen(name) <= LONGEST_NAME && name[strcspn(name, "/:= ")] == '\0';
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unknown protocol \"%s\"", is_word ? name : "..."),
					errhint("Use one of %s.", known.data)));
}
