/*
 * version.h
 *	  Which release made this database's schema.
 */
#ifndef REORG_BASE_VERSION_H
#define REORG_BASE_VERSION_H

#define LIBRARY_VERSION "1.2"
#define UPDATE_STATEMENT "ALTER EXTENSION reorg_guard UPDATE"

extern void version_init(void);
extern bool schema_is_installed(void);
extern bool schema_is_current(void);
extern void require_readable_schema(void);
extern void require_current_schema(void);

#endif
