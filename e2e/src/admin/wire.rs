//! One Kafka request on a fresh plaintext connection, in the newest version that both sides know.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::wait::seconds;

pub fn call<R: Request>(address: SocketAddr, request: &R) -> Result<R::Response> {
    repeat(address, request, 1)
}

/// Sends it this many times in one write, which must fit the socket's buffers, and returns the last reply.
pub fn repeat<R: Request>(address: SocketAddr, request: &R, times: usize) -> Result<R::Response> {
    let attempt = || {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(seconds(30)))?;
        let offered = exchange(&mut stream, &ApiVersionsRequest::default(), 0, 1)?.api_keys;
        let api = offered.iter().find(|api| api.api_key == R::KEY).context("it is not supported")?;
        exchange(&mut stream, request, api.max_version.min(R::VERSIONS.max), times)
    };
    attempt().with_context(|| format!("Kafka request {} to {address}", R::KEY))
}

fn exchange<R: Request>(stream: &mut TcpStream, request: &R, version: i16, times: usize) -> Result<R::Response> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(text("lab")));
    let mut body = Vec::new();
    header.encode(&mut body, R::header_version(version))?;
    request.encode(&mut body, version)?;
    stream.write_all(&[&u32::try_from(body.len())?.to_be_bytes(), &body[..]].concat().repeat(times))?;

    let mut reply = Vec::new();
    for _ in 0..times {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        reply.resize(u32::from_be_bytes(length).try_into()?, 0);
        stream.read_exact(&mut reply)?;
    }
    let mut reply = Bytes::from(reply);
    ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
    R::Response::decode(&mut reply, version)
}

/// Turns an error code into a [`ResponseError`], which callers can downcast to.
pub fn check(code: i16, message: &Option<StrBytes>) -> Result<()> {
    match (ResponseError::try_from_code(code), message) {
        (None, _) => Ok(()),
        (Some(error), None) => bail!(error),
        (Some(error), Some(message)) => Err(error).context(message.to_string()),
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
