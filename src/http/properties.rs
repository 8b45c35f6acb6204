//! Property tests of the server-sent event decoder.

use super::SseDecoder;
use crate::context::random_input::{create_seeded_rng, generate_random_text, get_case_count};

#[test]
fn sse_decoding_is_independent_of_chunk_boundaries() {
    let decode = |chunks: &mut dyn Iterator<Item = &[u8]>| {
        let (mut decoder, mut events) = (SseDecoder::for_server_sent_events(), Vec::new());
        for chunk in chunks.chain([&[][..]]) {
            decoder.push(chunk);
            while let Some(data) = decoder.decode_next_event().unwrap() {
                events.push(data.into_owned());
            }
        }
        events
    };
    let sample_stream = "\u{feff}data: é\r\n\r\n: comment\nevent: x\ndata:a\rdata: b\r\rdata: last";
    assert_eq!(decode(&mut sample_stream.as_bytes().chunks(1)), ["é", "a\nb", "last"]);
    let mut random = create_seeded_rng();
    for _ in 0..get_case_count() {
        let stream = generate_random_text(
            &mut random,
            &["data:", "data: ", "\n", "\r", "\r\n", "\n\n", ":", "event: e", "é🌍", "{}"],
            30,
        );
        let expected = decode(&mut stream.as_bytes().chunks(1000));
        assert_eq!(decode(&mut stream.as_bytes().chunk_by(|_, _| random.u8(..4) > 0)), expected, "{stream:?}");
    }
}
