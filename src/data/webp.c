/* WebP through libwebp. Its decoder for animations reads still images too; this takes one frame. */
#include "data/decoder.h"

#include <stdlib.h>
#include <string.h>
#include <webp/demux.h>

#define fail_damaged() wick_fail(WICK_BAD_INPUT, "the WebP file is cut short or damaged")

static wick_status read_first_frame(WebPAnimDecoder *decoder, wick_decoding *job, int height,
                                    int width)
{
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif))
        wick_decoding_orient(job, exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    WICK_TRY(wick_decoding_plan(job, height, width, false));
    uint8_t *frame = NULL;
    if (!WebPAnimDecoderGetNext(decoder, &frame, &(int){0}))
        return fail_damaged();
    job->shape = wick_shape_images(1, 4, height, width);
    job->pixels = malloc((size_t)wick_shape_count(job->shape));
    if (!job->pixels)
        return wick_fail_allocation();
    memcpy(job->pixels, frame, (size_t)wick_shape_count(job->shape));
    return WICK_OK;
}

wick_status wick_webp_decode(wick_decoding *job)
{
    enum { LOSSLESS = 2 };
    WebPBitstreamFeatures is;
    if (WebPGetFeatures(job->bytes, job->size, &is) != VP8_STATUS_OK)
        return fail_damaged();
    job->is_lossy = is.format != LOSSLESS;
    /* The limits come first, since the decoder allocates its canvas at once. */
    WICK_TRY(wick_decoding_plan(job, is.height, is.width, false));
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){job->bytes, job->size}, NULL);
    WebPAnimInfo canvas;
    const bool opened = decoder && WebPAnimDecoderGetInfo(decoder, &canvas);
    const wick_status status =
        opened ? read_first_frame(decoder, job, (int)canvas.canvas_height, (int)canvas.canvas_width)
               : fail_damaged();
    WebPAnimDecoderDelete(decoder);
    return status;
}
