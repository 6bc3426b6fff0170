/*
 * piece.h
 *	  One range of blocks, and the rounds of calls that make it ready to write.
 */
#ifndef REORG_EVENTS_PIECE_H
#define REORG_EVENTS_PIECE_H

#include "catalog/header.h"
#include "events/logs.h"
#include "events/source.h"

typedef enum Question
{
	ASKS_LOGS,
	ASKS_HEIGHT,
	ASKS_ANCHOR,
	ASKS_END,
	ASKS_RECEIPTS,
	ASKS_TIME
} Question;

/* What one call was for. */
typedef struct Purpose
{
	Question question;
	Feed *feed;			 /* whose logs */
	const Header *block; /* if it asks for logs or receipts by hash */
	List *feeds;		 /* whose logs to look for in receipts */
	int first_log;		 /* of the block whose time it asks for */
} Purpose;

typedef struct Piece
{
	MemoryContext context;
	int64 from;
	int64 to;
	uint32 refused_by; /* a bit for each source that would not serve this one block */
	bool is_retried;   /* after a refusal that has not shrunk the range */

	/* Set when it is first sent. */
	bool is_planned;
	bool by_hash;
	List *blocks; /* the headers to ask for by hash */
	Header *end;  /* of its batch; NULL if no block in it has a known hash */

	/*
	 * The lowest recorded header at or above its end. A node that has this block is on the
	 * recorded chain up to there, so what it says of lower heights may be recorded too.
	 */
	Header *anchor;

	int *asked; /* for each feed, how many of its addresses */
	List *logs;
	List *doubted; /* the headers of blocks whose logs may have been cut short */
	size_t bytes;
	bool has_all_logs;
	bool is_ready;

	/* The round under way, if it has a client. */
	MemoryContext round_context;
	Source *source;
	RpcClient *client;
	List *purposes;
	bool is_paused; /* until its source has rested */
} Piece;

/* What a piece needs to know of its lane. */
typedef struct Fetch
{
	List *feeds;
	Source *source;
	bool has_inner_factory;
	bool is_first;	/* no lower piece is waiting */
	bool other_way; /* name a long list of addresses if we would not, and not if we would */
} Fetch;

extern Piece *piece_create(MemoryContext parent, int64 from, int64 to);
extern void piece_end_round(Piece *piece);
extern void piece_reset(Piece *piece);
extern void piece_free(Piece *piece);
extern int64 piece_blocks(const Piece *piece);
extern const char *piece_go_on(Piece *piece, const Chain *chain, const Fetch *fetch);

#endif
