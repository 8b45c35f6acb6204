//! Prepares images for a model, downscaling images that a provider would reject.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageReader, ImageResult, Rgb, RgbImage};

use crate::context::Image;
use crate::model::Model;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// The maximum image size in bytes, equivalent to Anthropic's limit of 5 MB of base64. A larger image would cause every
/// later request to fail.
const MAX_ENCODED_BYTES: usize = 3_750_000;
/// The maximum image width or height in pixels. Anthropic rejects larger images when a conversation has more than 20
/// images.
const MAX_SIDE_PIXELS: u32 = 2000;
const MAX_PIXELS: u64 = 120_000_000;
const JPEG_QUALITIES: [u8; 3] = [85, 60, 30];
const PNG: &str = "image/png";
const JPEG: &str = "image/jpeg";

/// An image that is ready to send to a model.
pub struct PreparedImage {
    pub image: Image,
    /// A description of the scaling, such as ", scaled from 4000x3000 to 2000x1500". Empty if the image was not scaled.
    pub scaling_note: String,
}

/// Detects the media type from the magic bytes in `header`. Providers reject a mismatched type.
pub fn detect_media_type(header: &[u8]) -> Option<&'static str> {
    match header {
        [0x89, b'P', b'N', b'G', ..] => Some(PNG),
        [0xff, 0xd8, 0xff, ..] => Some(JPEG),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// Validates `bytes` and downscales the image if required. The error states why the image cannot be sent.
pub fn prepare_image(bytes: &[u8], model: Option<&Model>) -> Result<PreparedImage, String> {
    if let Some(model) = model.filter(|model| !model.images) {
        let setting = format!("providers.{}.models.{}.images", model.endpoint.id, model.id);
        return Err(format!("it is an image, and {} is not known to see images. If it can, set {setting}.", model.id));
    }
    let media_type = detect_media_type(bytes).ok_or("it is not a PNG, JPEG, GIF or WebP")?;
    // If the dimensions cannot be decoded, send the image unchanged; the provider may still accept it.
    let (width, height) = create_decoder(bytes).map(|decoder| decoder.dimensions()).unwrap_or_default();
    if bytes.len() <= MAX_ENCODED_BYTES && width.max(height) <= MAX_SIDE_PIXELS {
        return Ok(PreparedImage { image: encode_base64_image(media_type, bytes), scaling_note: String::new() });
    }
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(format!("at {width}x{height} it is over the limit of {} megapixels", MAX_PIXELS / 1_000_000));
    }
    downscale_and_encode_image(bytes, media_type)
        .map_err(|error| format!("it is too large to send as it is, and damaged: {error}"))
}

fn create_decoder(bytes: &[u8]) -> ImageResult<impl ImageDecoder> {
    ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()
}

fn downscale_and_encode_image(bytes: &[u8], media_type: &str) -> ImageResult<PreparedImage> {
    let mut decoder = create_decoder(bytes)?;
    let orientation = decoder.orientation()?;
    let original = flatten_onto_white_background(DynamicImage::from_decoder(decoder)?);
    let (width, height) = original.dimensions();
    let resized = apply_orientation(downscale_to_max_dimension(original), orientation);
    let scaling_note = match resized.dimensions() {
        dimensions if dimensions == (width, height) => String::new(),
        (new_width, new_height) => format!(", scaled from {width}x{height} to {new_width}x{new_height}"),
    };
    let mut output = Vec::new();
    // Prefer PNG, which is lossless for screenshots and plots.
    if media_type != JPEG {
        PngEncoder::new(&mut output).write_image(
            &resized,
            resized.width(),
            resized.height(),
            ExtendedColorType::Rgb8,
        )?;
        if output.len() <= MAX_ENCODED_BYTES {
            return Ok(PreparedImage { image: encode_base64_image(PNG, &output), scaling_note });
        }
    }
    for quality in JPEG_QUALITIES {
        output.clear();
        JpegEncoder::new_with_quality(&mut output, quality).encode_image(&resized)?;
        if output.len() <= MAX_ENCODED_BYTES {
            break;
        }
    }
    Ok(PreparedImage { image: encode_base64_image(JPEG, &output), scaling_note })
}

/// Composites `image` onto a white background, matching browser rendering.
fn flatten_onto_white_background(image: DynamicImage) -> RgbImage {
    if let DynamicImage::ImageRgb8(opaque) = image {
        return opaque;
    }
    let image = image.into_rgba8();
    let mut opaque = RgbImage::new(image.width(), image.height());
    for (target, source) in opaque.pixels_mut().zip(image.pixels()) {
        let [red, green, blue, alpha] = source.0;
        let blend = |value: u8| (u16::from(value) * u16::from(alpha) / 255) as u8 + (255 - alpha);
        *target = Rgb([blend(red), blend(green), blend(blue)]);
    }
    opaque
}

fn downscale_to_max_dimension(image: RgbImage) -> RgbImage {
    let longest_side = image.width().max(image.height());
    if longest_side <= MAX_SIDE_PIXELS {
        return image;
    }
    let scale = |side: u32| ((u64::from(side) * u64::from(MAX_SIDE_PIXELS) / u64::from(longest_side)) as u32).max(1);
    let (width, height) = (scale(image.width()), scale(image.height()));
    // Box sampling is much faster, but aliases text at scale factors below 2.
    if longest_side >= 2 * MAX_SIDE_PIXELS {
        imageops::thumbnail(&image, width, height)
    } else {
        imageops::resize(&image, width, height, FilterType::Triangle)
    }
}

/// Applies the EXIF `orientation`, because re-encoding discards that metadata.
fn apply_orientation(image: RgbImage, orientation: Orientation) -> RgbImage {
    match orientation {
        Orientation::NoTransforms => image,
        Orientation::Rotate90 => imageops::rotate90(&image),
        Orientation::Rotate180 => imageops::rotate180(&image),
        Orientation::Rotate270 => imageops::rotate270(&image),
        Orientation::FlipHorizontal => imageops::flip_horizontal(&image),
        Orientation::FlipVertical => imageops::flip_vertical(&image),
        Orientation::Rotate90FlipH => imageops::flip_horizontal(&imageops::rotate90(&image)),
        Orientation::Rotate270FlipH => imageops::flip_horizontal(&imageops::rotate270(&image)),
    }
}

fn encode_base64_image(media_type: &str, bytes: &[u8]) -> Image {
    Image { media_type: media_type.into(), data: STANDARD.encode(bytes) }
}

pub fn decode_base64(base64: &str) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(base64.replace(['\n', '\r'], "")).ok()
}

/// Decodes and validates the `base64` image, ignoring its declared media type, because an image that the provider
/// rejects would cause every later request to fail.
pub fn prepare_base64_image(base64: &str, model: Option<&Model>) -> Result<Image, String> {
    if let Some(model) = model.filter(|model| !model.images) {
        return Err(format!("{} is not known to see images", model.id));
    }
    let bytes = decode_base64(base64).ok_or("it is not valid base64")?;
    Ok(prepare_image(&bytes, model)?.image)
}
