/*
 * scanner.h
 *	  The tokens of a Solidity declaration, and errors that point at one.
 */
#ifndef REORG_ABI_SCANNER_H
#define REORG_ABI_SCANNER_H

#define ABI_DIGITS "0123456789"
#define ABI_WORD_CHARACTERS \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$" ABI_DIGITS

/* A token is a run of word characters, or any other one byte. A copy marks a place. */
typedef struct AbiScanner
{
	const char *text;
	const char *token;
	int length;		  /* 0 at the end */
	bool is_function; /* and not an event */
} AbiScanner;

extern char *abi_plain_spaces(const char *text);
extern char *abi_excerpt(const char *text, size_t length);
extern int abi_errdetail_place(const char *text, const char *place);

extern AbiScanner abi_scan(const char *text);
extern void abi_advance(AbiScanner *self);
extern bool abi_token_is(const AbiScanner *self, const char *token);
extern bool abi_token_is_name(const AbiScanner *self);
extern bool abi_accept(AbiScanner *self, const char *token);
extern void abi_refuse(const AbiScanner *place, int sqlstate, const char *problem,
					   const char *hint) __attribute__((noreturn));

#endif
