/*
 * view_dependents.h
 *	  What would keep one of our views from being dropped, and made anew.
 */
#ifndef REORG_IMAGE_VIEW_DEPENDENTS_H
#define REORG_IMAGE_VIEW_DEPENDENTS_H

extern bool view_has_dependents(Oid view);
extern void view_refuse_dependents(Oid view, int sqlstate);
extern void view_drop_dependents(Oid view);

#endif
