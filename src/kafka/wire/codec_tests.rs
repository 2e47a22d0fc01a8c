//! The files in `replies/` are frames from Apache Kafka 2.8.2, 3.3.2 and 4.3.1, without their length.

use bytes::{Bytes, BytesMut};
use kafka_protocol::{messages::*, protocol::Encodable};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::codec::{Call, decode};

const MUTATIONS: usize = 2000;
/// Counts and lengths that would ask for gigabytes, as varints and as plain integers.
const HUGE: [&[u8]; 4] = [
    &[0xff, 0xff, 0xff, 0xff, 0x07],
    &[0xff, 0xff, 0xff, 0xff, 0xff],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0x80, 0x80, 0x80, 0x40],
];

fn mutated(real: &[u8], dice: &mut ChaCha8Rng) -> Bytes {
    let mut frame = real.to_vec();
    for _ in 0..dice.random_range(1..4) {
        let at = dice.random_range(4..=frame.len());
        let end = frame.len().min(at + dice.random_range(0..5));
        match dice.random_range(0..4) {
            0 => frame.truncate(at),
            1 => drop(frame.drain(at..end)),
            2 => dice.fill(&mut frame[at..end]),
            _ => drop(frame.splice(at..end, HUGE[dice.random_range(0..HUGE.len())].iter().copied())),
        }
    }
    frame.into()
}

fn correlation_id(frame: &[u8]) -> i32 {
    i32::from_be_bytes(frame[..4].try_into().unwrap())
}

/// A decoder that trusts a count does not fail this test but ends its process.
fn survives_mutation<R: Call>(real: &[u8], version: i16) {
    let read = |frame| decode::<R>(frame, version, correlation_id(real)).map(drop);
    assert_eq!(read(real.to_vec().into()), Ok(()), "{} as it came", R::NAME);
    let mut dice = ChaCha8Rng::seed_from_u64(R::KEY as u64);
    let refused = (0..MUTATIONS).filter(|_| read(mutated(real, &mut dice)).is_err()).count();
    assert!(refused > MUTATIONS / 4, "only {refused} damaged replies to {} were refused", R::NAME);
}

#[test]
fn no_mutation_of_a_real_reply_ends_the_process() {
    survives_mutation::<ApiVersionsRequest>(include_bytes!("replies/ApiVersions-v3.bin"), 3);
    survives_mutation::<SaslHandshakeRequest>(include_bytes!("replies/SaslHandshake-v1.bin"), 1);
    survives_mutation::<SaslAuthenticateRequest>(include_bytes!("replies/SaslAuthenticate-v2.bin"), 2);
    survives_mutation::<MetadataRequest>(include_bytes!("replies/Metadata-v11.bin"), 11);
    survives_mutation::<MetadataRequest>(include_bytes!("replies/Metadata-v12.bin"), 12);
    survives_mutation::<DescribeClusterRequest>(include_bytes!("replies/DescribeCluster-v2.bin"), 2);
    survives_mutation::<DescribeLogDirsRequest>(include_bytes!("replies/DescribeLogDirs-v2.bin"), 2);
    survives_mutation::<DescribeLogDirsRequest>(include_bytes!("replies/DescribeLogDirs-v4.bin"), 4);
    survives_mutation::<DescribeConfigsRequest>(include_bytes!("replies/DescribeConfigs-v4.bin"), 4);
    survives_mutation::<IncrementalAlterConfigsRequest>(include_bytes!("replies/IncrementalAlterConfigs-v1.bin"), 1);
    survives_mutation::<ListPartitionReassignmentsRequest>(
        include_bytes!("replies/ListPartitionReassignments-v0.bin"),
        0,
    );
    survives_mutation::<AlterPartitionReassignmentsRequest>(
        include_bytes!("replies/AlterPartitionReassignments-v0.bin"),
        0,
    );
    survives_mutation::<AlterReplicaLogDirsRequest>(include_bytes!("replies/AlterReplicaLogDirs-v2.bin"), 2);
    survives_mutation::<ElectLeadersRequest>(include_bytes!("replies/ElectLeaders-v2.bin"), 2);
}

fn real_metadata() -> MetadataResponse {
    let real = include_bytes!("replies/Metadata-v12.bin");
    decode::<MetadataRequest>(real.to_vec().into(), 12, correlation_id(real)).unwrap()
}

#[test]
fn no_mutation_of_metadata_with_plain_counts_ends_the_process() {
    let mut frame = BytesMut::zeroed(4);
    real_metadata().encode(&mut frame, 8).unwrap();
    survives_mutation::<MetadataRequest>(&frame, 8);
}

#[test]
fn a_vendors_high_tag_is_not_taken_for_a_count() {
    let mut frame = BytesMut::zeroed(5);
    let reply = real_metadata().with_unknown_tagged_field(10_000, Bytes::from_static(b"x"));
    reply.encode(&mut frame, 12).unwrap();
    assert_eq!(decode::<MetadataRequest>(frame.freeze(), 12, 0), Ok(reply));
}
