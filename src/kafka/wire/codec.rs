//! Turns requests into frames, and frames that nobody vouches for into replies.

use std::{
    borrow::Cow,
    ops::{Range, RangeInclusive},
};

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};
use kafka_protocol::{
    messages::*,
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, buf::ByteBuf},
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// No list in a reply may be longer.
const MAX_ENTRIES: usize = 1 << 20;
/// Cheap to reserve room for, and above the tags that vendors give their own fields.
const HARMLESS_VARINT: usize = 1 << 16;

/// A request that Evenkeel sends.
pub trait Call: Request<Response: Send> + Clone + Send + Sync + 'static {
    const NAME: &str;
    /// Flexible versions, whose counts [`Guarded`] checks, or else ones that [`Call::counts_fit`] walks.
    const SPOKEN: RangeInclusive<i16>;
    const MAX_REPLY_BYTES: usize;
    /// True of the reads that list topics or partitions, and of no write.
    const GROWS_WITH_CLUSTER: bool = Self::MAX_REPLY_BYTES > 4 * MIB;

    fn counts_fit(_reply: &[u8], _version: i16) -> bool {
        true
    }

    /// Without what that version has no field for.
    fn fitted_to(&self, _version: i16) -> Cow<'_, Self> {
        Cow::Borrowed(self)
    }
}

macro_rules! calls {
    ($($request:ident $name:literal $spoken:expr, $max:expr $(, $walk:ident)?;)*) => {$(
        impl Call for $request {
            const NAME: &str = $name;
            const SPOKEN: RangeInclusive<i16> = $spoken;
            const MAX_REPLY_BYTES: usize = $max;
            $(fn counts_fit(reply: &[u8], version: i16) -> bool {
                $walk(&mut Walk(reply), version).is_some()
            })?
        }
    )*};
}

calls! {
    ApiVersionsRequest "ApiVersions" 3..=3, 64 * KIB;
    SaslHandshakeRequest "SaslHandshake" 1..=1, 64 * KIB, walk_handshake;
    SaslAuthenticateRequest "SaslAuthenticate" 1..=2, 64 * KIB;
    MetadataRequest "Metadata" 8..=12, 64 * MIB, walk_metadata;
    DescribeClusterRequest "DescribeCluster" 0..=2, MIB;
    DescribeTopicPartitionsRequest "DescribeTopicPartitions" 0..=0, 32 * MIB;
    DescribeQuorumRequest "DescribeQuorum" 1..=1, MIB;
    DescribeLogDirsRequest "DescribeLogDirs" 2..=4, 32 * MIB;
    DescribeConfigsRequest "DescribeConfigs" 4..=4, 16 * MIB;
    IncrementalAlterConfigsRequest "IncrementalAlterConfigs" 1..=1, 4 * MIB;
    ListPartitionReassignmentsRequest "ListPartitionReassignments" 0..=0, 32 * MIB;
    ProduceRequest "Produce" 9..=12, 64 * KIB;
    ListOffsetsRequest "ListOffsets" 6..=9, 4 * MIB;
    ListGroupsRequest "ListGroups" 4..=4, 4 * MIB;
    OffsetFetchRequest "OffsetFetch" 6..=8, 32 * MIB;
    DescribeShareGroupOffsetsRequest "DescribeShareGroupOffsets" 0..=0, 32 * MIB;
    ListTransactionsRequest "ListTransactions" 0..=0, 4 * MIB;
    AlterReplicaLogDirsRequest "AlterReplicaLogDirs" 2..=2, 4 * MIB;
    ElectLeadersRequest "ElectLeaders" 2..=2, 4 * MIB;
}

impl Call for AlterPartitionReassignmentsRequest {
    const NAME: &str = "AlterPartitionReassignments";
    const SPOKEN: RangeInclusive<i16> = 0..=1;
    const MAX_REPLY_BYTES: usize = 4 * MIB;

    fn fitted_to(&self, version: i16) -> Cow<'_, Self> {
        match version {
            0 => Cow::Owned(self.clone().with_allow_replication_factor_change(true)),
            _ => Cow::Borrowed(self),
        }
    }
}

pub fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}

/// A whole frame, with its length in front.
pub fn encode<R: Call>(request: &R, version: i16, correlation_id: i32, to_automq: bool) -> Result<BytesMut, String> {
    // AutoMQ's zone router shows proxies in place of leaders to a client in a zone, which it may take from the client's
    // address. A zone that no broker has gets the true leaders.
    let is_routed = to_automq && R::KEY == ApiKey::Metadata as i16;
    let client_id = if is_routed { "evenkeel&automq_az=no-such-zone" } else { "evenkeel" };
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.into()));
    let mut frame = BytesMut::new();
    frame.put_u32(0);
    header.encode(&mut frame, R::header_version(version)).map_err(|error| error.to_string())?;
    request.fitted_to(version).encode(&mut frame, version).map_err(|error| error.to_string())?;
    let length = u32::try_from(frame.len() - 4).map_err(|_| "it is too large")?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Reads a frame that has lost its length.
pub fn decode<R: Call>(frame: Bytes, version: i16, correlation_id: i32) -> Result<R::Response, &'static str> {
    const DAMAGED: &str = "it is cut off, or claims more entries than it holds";
    let mut frame = Guarded { bytes: frame, varint: 0, shift: 0 };
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).map_err(|_| DAMAGED)?;
    if header.correlation_id != correlation_id {
        return Err("it answers another request");
    }
    if !R::counts_fit(&frame.bytes, version) {
        return Err(DAMAGED);
    }
    R::Response::decode(&mut frame, version).map_err(|_| DAMAGED)
}

/// The decoder reserves memory for whatever count a reply claims, and a failed allocation ends the process. In flexible
/// versions each count is a varint, read a byte at a time, so an impossible one is refused here before it is used.
struct Guarded {
    bytes: Bytes,
    varint: usize,
    shift: u32,
}

impl Buf for Guarded {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.bytes.try_get_u8()?;
        let value = self.varint | usize::from(byte & 0x7f) << self.shift;
        let available = self.remaining();
        if self.shift > 14 || value > (available + 1).clamp(HARMLESS_VARINT, MAX_ENTRIES) {
            return Err(TryGetError { requested: value, available });
        }
        (self.varint, self.shift) = if byte < 0x80 { (0, 0) } else { (value, self.shift + 7) };
        Ok(byte)
    }
}

impl ByteBuf for Guarded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

/// Steps through a reply whose counts are plain integers, to see that every entry is there.
struct Walk<'a>(&'a [u8]);

impl Walk<'_> {
    fn skip(&mut self, count: usize) -> Option<()> {
        self.0 = self.0.get(count..)?;
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        let length = self.0.try_get_i16().ok()?;
        self.skip(usize::try_from(length).unwrap_or(0))
    }

    fn list(&mut self, entry: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        let count = usize::try_from(self.0.try_get_i32().ok()?).ok().filter(|&count| count <= MAX_ENTRIES)?;
        (0..count).try_for_each(|_| entry(self))
    }
}

fn walk_handshake(reply: &mut Walk, _version: i16) -> Option<()> {
    reply.skip(2)?;
    reply.list(Walk::string)
}

/// Version 8 is the newest that some releases of Redpanda speak.
fn walk_metadata(reply: &mut Walk, version: i16) -> Option<()> {
    if version > 8 {
        return Some(());
    }
    reply.skip(4)?;
    reply.list(|broker| {
        broker.skip(4)?;
        broker.string()?;
        broker.skip(4)?;
        broker.string()
    })?;
    reply.string()?;
    reply.skip(4)?;
    reply.list(|topic| {
        topic.skip(2)?;
        topic.string()?;
        topic.skip(1)?;
        topic.list(|partition| {
            partition.skip(14)?;
            (0..3).try_for_each(|_| partition.list(|id| id.skip(4)))
        })?;
        topic.skip(4)
    })
}
