/*
 * declaration.h
 *	  Parse an event's declaration in Solidity.
 */
#ifndef REORG_ABI_DECLARATION_H
#define REORG_ABI_DECLARATION_H

#include "abi/abi.h"

extern AbiEvent *abi_parse_declaration(const char *text);
extern AbiFunction *abi_parse_function_declaration(const char *text);

#endif
