//! A send-only WebSocket server (RFC 6455). Tabs send their actions as HTTP requests.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::http::{HttpConnection, RequestHead};

/// The GUID that RFC 6455 appends to the client's key before hashing.
const KEY_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// The first byte (FIN bit and opcode) of an unfragmented text or close frame.
const TEXT_FRAME: u8 = 0x81;
const CLOSE_FRAME: u8 = 0x88;

/// A connection upgraded to WebSocket. Sends a close frame on drop.
pub struct WebSocket<'a> {
    pub connection: &'a mut HttpConnection,
}

/// Returns the `Sec-WebSocket-Key` header of an upgrade request.
pub fn get_handshake_key(head: &RequestHead) -> Option<&str> {
    head.get_header("sec-websocket-key")
}

impl<'a> WebSocket<'a> {
    pub fn accept_handshake(connection: &'a mut HttpConnection, key: &str) -> io::Result<WebSocket<'a>> {
        let accept_key = STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{key}{KEY_SUFFIX}").as_bytes()));
        let response = format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Accept: {accept_key}\r\n\r\n"
        );
        connection.write_bytes(response.as_bytes())?;
        Ok(WebSocket { connection })
    }

    pub fn send_text(&mut self, text: &str) -> io::Result<()> {
        let mut frame = vec![TEXT_FRAME];
        match text.len() {
            short @ 0..126 => frame.push(short as u8),
            medium @ 126..=0xffff => {
                frame.push(126);
                frame.extend((medium as u16).to_be_bytes());
            }
            long => {
                frame.push(127);
                frame.extend((long as u64).to_be_bytes());
            }
        }
        frame.extend(text.as_bytes());
        self.connection.write_bytes(&frame)
    }
}

impl Drop for WebSocket<'_> {
    fn drop(&mut self) {
        let _ = self.connection.write_bytes(&[CLOSE_FRAME, 0]);
    }
}
