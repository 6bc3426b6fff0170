/*
 * bitcoin_address.h
 *	  Tell a Bitcoin address from a mistake.
 */
#ifndef REORG_DATASET_BITCOIN_ADDRESS_H
#define REORG_DATASET_BITCOIN_ADDRESS_H

extern char *bitcoin_address(const char *text);

#endif
