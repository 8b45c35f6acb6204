//! File system nodes and their binary encoding.

use std::io::{self, Read};
use std::path::PathBuf;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};

/// The prefix of a content reference. Garbage collection retains each content that a step's kind or a baseline's owner
/// refers to.
pub(super) const REFERENCE_PREFIX: &str = "content:";

/// The SHA-256 digest that identifies a content row in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContentHash(pub(super) [u8; 32]);

impl ContentHash {
    pub fn from_bytes(bytes: &[u8]) -> ContentHash {
        ring::digest::digest(&ring::digest::SHA256, bytes).into()
    }

    /// Parses the first 64 characters of `hex`.
    pub(super) fn from_hex(hex: &str) -> Option<ContentHash> {
        let mut bytes = [0; 32];
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = u8::from_str_radix(hex.get(index * 2..index * 2 + 2)?, 16).ok()?;
        }
        Some(ContentHash(bytes))
    }

    pub fn from_reference(reference: &str) -> Option<ContentHash> {
        ContentHash::from_hex(reference.strip_prefix(REFERENCE_PREFIX)?)
    }

    /// Returns the text that refers to the content in JSON.
    pub fn to_reference(self) -> String {
        format!("{REFERENCE_PREFIX}{}", crate::context::text::encode_hex(&self.0))
    }

    pub fn from_reader(mut source: impl Read) -> io::Result<ContentHash> {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        let mut buffer = [0; 16 << 10];
        loop {
            match source.read(&mut buffer)? {
                0 => return Ok(digest.finish().into()),
                length => digest.update(&buffer[..length]),
            }
        }
    }
}

impl From<ring::digest::Digest> for ContentHash {
    #[expect(clippy::expect_used, reason = "every digest in this module is SHA-256, which has 32 bytes")]
    fn from(digest: ring::digest::Digest) -> ContentHash {
        ContentHash(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// The state of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Absent,
    File {
        mode: u32,
        content: ContentHash,
    },
    Symlink {
        target: ContentHash,
    },
    Directory {
        mode: u32,
    },
    /// A path whose content is not stored.
    Untracked(UntrackedReason),
}

/// The reason that a path's content is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UntrackedReason {
    GitDirectory,
    /// A build output or cache directory.
    BuildOutput,
    TooLarge,
    Unreadable,
    /// A FIFO, a socket or a device.
    Special,
    /// An untracked entry that was renamed. `identity` pairs the removal of the old path with the creation of the new.
    Moved {
        identity: u64,
    },
}

/// The reasons without data. A reason is stored as its index, so only append to this list.
const INDEXED_REASONS: [UntrackedReason; 5] = [
    UntrackedReason::GitDirectory,
    UntrackedReason::BuildOutput,
    UntrackedReason::TooLarge,
    UntrackedReason::Unreadable,
    UntrackedReason::Special,
];

/// The state of one path before and after a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeChange {
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
    /// Whether the change also applied to the file's other hard links, if any.
    pub affects_hard_links: bool,
}

impl NodeChange {
    /// Returns `false` if the change involves only directories.
    pub fn is_file_change(&self) -> bool {
        let is_file = |node| match node {
            Node::Untracked(reason) => matches!(reason, UntrackedReason::TooLarge | UntrackedReason::Special),
            node => node.get_content_hash().is_some(),
        };
        is_file(self.before) || is_file(self.after)
    }
}

impl Node {
    /// Returns the hash of the file content or symlink target.
    pub fn get_content_hash(self) -> Option<ContentHash> {
        match self {
            Node::File { content, .. } | Node::Symlink { target: content } => Some(content),
            _ => None,
        }
    }

    pub fn get_mode(self) -> Option<u32> {
        match self {
            Node::File { mode, .. } | Node::Directory { mode } => Some(mode),
            _ => None,
        }
    }

    /// Returns the node with its mode set to `mode`, or the unchanged node if its kind has no mode.
    pub fn with_mode(self, mode: u32) -> Node {
        match self {
            Node::File { content, .. } => Node::File { mode, content },
            Node::Directory { .. } => Node::Directory { mode },
            other => other,
        }
    }

    pub fn is_equal_ignoring_mode(self, other: Node) -> bool {
        self.with_mode(0) == other.with_mode(0)
    }

    pub fn is_directory(self) -> bool {
        matches!(self, Node::Directory { .. })
    }

    /// Appends a one-byte kind tag, a two-byte mode or reason, and the content hash or identity, if any, to `output`.
    pub(super) fn encode_node(self, output: &mut Vec<u8>) {
        let (tag, number) = match self {
            Node::Absent => (b'-', 0),
            Node::File { mode, .. } => (b'f', mode as u16),
            Node::Symlink { .. } => (b'l', 0),
            Node::Directory { mode } => (b'd', mode as u16),
            Node::Untracked(UntrackedReason::Moved { .. }) => (b'm', 0),
            Node::Untracked(reason) => {
                (b'u', INDEXED_REASONS.iter().take_while(|other| **other != reason).count() as u16)
            }
        };
        output.push(tag);
        output.extend(number.to_le_bytes());
        if let Some(hash) = self.get_content_hash() {
            output.extend(hash.0);
        } else if let Node::Untracked(UntrackedReason::Moved { identity }) = self {
            output.extend(identity.to_le_bytes());
        }
    }

    pub(super) fn decode_node(input: &mut &[u8]) -> Option<Node> {
        let [tag] = take_bytes(input)?;
        let number = u32::from(u16::from_le_bytes(take_bytes(input)?));
        match tag {
            b'-' => Some(Node::Absent),
            b'f' => Some(Node::File { mode: number, content: ContentHash(take_bytes(input)?) }),
            b'l' => Some(Node::Symlink { target: ContentHash(take_bytes(input)?) }),
            b'd' => Some(Node::Directory { mode: number }),
            b'm' => Some(Node::Untracked(UntrackedReason::Moved { identity: u64::from_le_bytes(take_bytes(input)?) })),
            b'u' => INDEXED_REASONS.get(number as usize).copied().map(Node::Untracked),
            _ => None,
        }
    }
}

/// Removes and returns the first `N` bytes of `input`.
pub(super) fn take_bytes<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*first)
}

impl ToSql for Node {
    fn to_sql(&self, output: Assign) -> rusqlite::Result<()> {
        let mut bytes = Vec::new();
        self.encode_node(&mut bytes);
        bytes.to_sql(output)
    }
}

impl FromSql for Node {
    fn column_result(value: ValueRef) -> FromSqlResult<Node> {
        Node::decode_node(&mut value.as_blob()?).ok_or(FromSqlError::InvalidType)
    }
}
