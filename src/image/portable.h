/*
 * portable.h
 *	  Text for a value that reads the same under any settings.
 */
#ifndef REORG_IMAGE_PORTABLE_H
#define REORG_IMAGE_PORTABLE_H

extern int use_portable_settings(void);
extern bool type_text_is_portable(Oid type);

#endif
