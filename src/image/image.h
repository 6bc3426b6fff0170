/*
 * image.h
 *	  Rows packed into bytes, for the archive and the undo log.
 *
 * An image is each column of its layout in turn: a length byte, then the value.
 * Length byte 0 is NULL; 1 to 253 are one more than the length; 254 repeats the
 * column's last value in this run of images; after 255 the length follows in four
 * bytes. Images are stored, so this must not change.
 */
#ifndef REORG_IMAGE_IMAGE_H
#define REORG_IMAGE_IMAGE_H

#include "lib/stringinfo.h"

#include "catalog/guard.h"

#define IMAGE_NULL 0
#define IMAGE_REPEAT 254
#define IMAGE_LONG 255

/* A run of images is stored once it is this long. */
#define IMAGE_RUN_BYTES (1024 * 1024)

typedef struct Span
{
	int offset; /* 0 for none */
	uint32 length;
} Span;

/* A run of images that is being written. */
typedef struct Images
{
	StringInfoData bytes;
	Span *last_values;
	int64 rows;
} Images;

typedef struct RowEncoder RowEncoder;
typedef struct RowDecoder RowDecoder;

extern RowEncoder *encoder_create(const Guard *guard, TupleDesc source);
extern int64 encoder_layout_id(const RowEncoder *encoder);
extern bool encoder_keys_differ(const RowEncoder *encoder, TupleTableSlot *a,
								TupleTableSlot *b);
extern void images_begin(Images *images, const RowEncoder *encoder);
extern void encode_row(RowEncoder *encoder, TupleTableSlot *row, bool keys_only,
					   Images *images);
extern bytea *images_finish(Images *images);
extern void images_free(Images *images);

/* Called in a memory context that is reset for each row. */
typedef void (*ImageCallback)(Datum *values, bool *isnull, void *arg);

extern void require_row_of(FunctionCallInfo fcinfo, const Guard *guard);
extern RowDecoder *decoder_create(FunctionCallInfo fcinfo, const Guard *guard, Oid or_view);
extern RowDecoder *decoder_for(const Guard *guard);
extern void decoder_begin(RowDecoder *decoder);
extern void decoder_want_first(RowDecoder *decoder, int place);
extern void decoder_complete_row(RowDecoder *decoder);
extern void decoder_require_same_key(RowDecoder *decoder);
extern void decoder_finish(RowDecoder *decoder);
extern TupleDesc decoder_row_type(const RowDecoder *decoder);
extern void decode_images(RowDecoder *decoder, int64 layout_id, const bytea *images,
						  bool keys_only, ImageCallback callback, void *arg);

#endif
