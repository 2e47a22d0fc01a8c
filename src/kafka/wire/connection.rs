//! One connection to one broker, with one request at a time. Callers set the time limits: a connection whose request
//! was dropped halfway must be dropped too.

use std::{fmt, io, str::FromStr, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::{ResponseError, messages::ApiVersionsRequest};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::Instant,
};

use super::{Call, Peer, codec, peer::OLDEST_SUPPORTED, room::ReplyRoom};
use crate::{
    egress::Refusal,
    kafka::{
        auth::{Security, tls},
        errors::quoted,
    },
    model::admin::ClusterError,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = ClusterError;

    /// Like Kafka's own clients, ignores a listener's name in front, as in `SASL_SSL://host:9093`.
    fn from_str(text: &str) -> Result<Self, ClusterError> {
        let bare = text.trim().rsplit("://").next().unwrap_or_default();
        let parts = bare.rsplit_once(':').and_then(|(host, port)| {
            let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
            let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c));
            Some(Self { host: is_name.then(|| host.to_owned())?, port: port.parse().ok().filter(|&port| port > 0)? })
        });
        parts.ok_or_else(|| {
            ClusterError::Unsupported(format!("the bootstrap server \"{}\" is not of the form host:port", quoted(text)))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    pub address: Address,
    pub peer: Arc<Peer>,
    room: ReplyRoom,
    /// Requests sent so far, which also numbers them.
    sent: i32,
    /// What to suspect when the broker hangs up without a word.
    hint_on_close: &'static str,
    /// Shortly before the login ends, after which the broker would hang up on the next request.
    retire_at: Option<Instant>,
}

impl Connection {
    /// Connects, agrees on versions and logs in.
    pub async fn open(address: &Address, security: &Security, room: &ReplyRoom) -> Result<Self, ClusterError> {
        let cannot = |error: io::Error| match error.downcast::<Refusal>() {
            Ok(refusal) => ClusterError::Denied(format!("no connection is made to Kafka at {address}: {refusal}")),
            Err(error) => ClusterError::Unreachable(format!("cannot connect to Kafka at {address}: {error}")),
        };
        let resolved = security.egress.resolve(&address.host, address.port).await.map_err(cannot)?;
        security.pace.wait_for_turn(address).await;
        let tcp = TcpStream::connect(&resolved[..]).await.map_err(cannot)?;
        tcp.set_nodelay(true).map_err(cannot)?;
        // Without this the kernel would go on delivering a write that we have given up on.
        tcp.set_zero_linger().map_err(cannot)?;
        let (stream, hint_on_close): (Box<dyn Stream>, _) = match &security.tls {
            Some(tls) => (Box::new(tls.connect(address, tcp).await?), "; it may want a client certificate"),
            None => (Box::new(tcp), "; it may want TLS, or not be Kafka"),
        };
        let mut connection = Self {
            stream,
            address: address.clone(),
            peer: Arc::default(),
            room: room.clone(),
            sent: 0,
            hint_on_close,
            retire_at: None,
        };
        connection.negotiate().await?;
        connection.hint_on_close = if security.sasl.is_none() { "; it may want a SASL login" } else { "" };
        if let Some(sasl) = &security.sasl {
            let started = Instant::now();
            let lifetime = sasl.log_in(&mut connection).await.inspect_err(|_| security.pace.back_off(address))?;
            connection.retire_at = lifetime.and_then(|lifetime| started.checked_add(lifetime.mul_f64(0.8)));
        }
        Ok(connection)
    }

    async fn negotiate(&mut self) -> Result<(), ClusterError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("evenkeel".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let version = *ApiVersionsRequest::SPOKEN.end();
        let frame = self.exchange(&request, version).await?;
        // The refusal comes in the oldest format, which has its error code in the same place.
        let objection = if frame.get(4..6) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
            Some(format!("runs a Kafka older than 2.4. {OLDEST_SUPPORTED}"))
        } else {
            self.peer = Arc::new(Peer::new(&self.decode::<ApiVersionsRequest>(frame, version)?));
            self.peer.objection()
        };
        objection.map_or(Ok(()), |why| Err(ClusterError::Unsupported(format!("{} {why}", self.address))))
    }

    /// False once the login is about to end, or the broker has hung up or spoken out of turn.
    pub fn is_usable(&mut self) -> bool {
        self.retire_at.is_none_or(|at| Instant::now() < at) && self.stream.read(&mut [0]).now_or_never().is_none()
    }

    pub async fn call<R: Call>(&mut self, request: &R) -> Result<R::Response, ClusterError> {
        let version = self.peer.version_of::<R>().ok_or_else(|| {
            let address = &self.address;
            ClusterError::Unsupported(format!("{address} offers no usable version of {}. {OLDEST_SUPPORTED}", R::NAME))
        })?;
        let frame = self.exchange(request, version).await?;
        self.hint_on_close = "";
        self.decode::<R>(frame, version)
    }

    fn decode<R: Call>(&self, frame: Bytes, version: i16) -> Result<R::Response, ClusterError> {
        codec::decode::<R>(frame, version, self.sent).map_err(|why| {
            ClusterError::Unreachable(format!("the reply of {} to {} is not valid: {why}", self.address, R::NAME))
        })
    }

    async fn exchange<R: Call>(&mut self, request: &R, version: i16) -> Result<Bytes, ClusterError> {
        self.sent = self.sent.wrapping_add(1);
        let frame = codec::encode(request, version, self.sent, self.peer.is_automq)
            .map_err(|why| ClusterError::Refused(format!("cannot encode {} for {}: {why}", R::NAME, self.address)))?;
        let claimed = async {
            self.stream.write_all(&frame).await?;
            self.stream.flush().await?;
            self.stream.read_u32().await
        };
        let length = claimed.await.map_err(|error| self.broken::<R>(&error))?;
        if length as usize > R::MAX_REPLY_BYTES {
            return Err(ClusterError::Unreachable(format!("{} {}", self.address, not_a_reply::<R>(length))));
        }
        // The buffer grows with what arrives, not with what is claimed.
        let mut reply = self.room.reserve(if R::GROWS_WITH_CLUSTER { length } else { 0 })?;
        let read = (&mut self.stream).take(length.into()).read_to_end(&mut reply.bytes).await;
        if read.is_err() || reply.bytes.len() < length as usize {
            let (address, name, got) = (&self.address, R::NAME, reply.bytes.len());
            let message = format!("the reply of {address} to {name} was cut off after {got} of {length} bytes");
            return Err(ClusterError::Unreachable(message));
        }
        Ok(reply.into_frame())
    }

    fn broken<R: Call>(&self, error: &io::Error) -> ClusterError {
        // A certificate is turned down at the first request. Any later one may have been applied.
        let fits = |cause: &ClusterError| self.sent == 1 || matches!(cause, ClusterError::Unreachable(_));
        tls::explain(&self.address, error).filter(fits).unwrap_or_else(|| {
            let Self { address, hint_on_close, .. } = self;
            ClusterError::Unreachable(format!("{address} closed the connection on {}{hint_on_close}", R::NAME))
        })
    }
}

/// The first four bytes of another protocol read as a huge length.
fn not_a_reply<R: Call>(length: u32) -> String {
    match &length.to_be_bytes() {
        b"HTTP" | b"<!DO" | b"<htm" => "is an HTTP server, not Kafka; check the port".to_owned(),
        [0x15 | 0x16, 3, ..] => "speaks TLS; turn TLS on for this connection".to_owned(),
        _ => format!(
            "claims a reply of {length} bytes to {}, and the limit is {}; it may not be Kafka",
            R::NAME,
            R::MAX_REPLY_BYTES
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        for (written, meant) in [
            (" kafka:9092 ", "kafka:9092"),
            ("SASL_SSL://b-1.example:9093", "b-1.example:9093"),
            ("[::1]:1", "[::1]:1"),
        ] {
            assert_eq!(written.parse::<Address>().unwrap().to_string(), meant);
        }
        for wrong in ["kafka", "kafka:", ":9092", "kafka:0", "kafka:65536", "a:1,b:2", "a b:1"] {
            assert!(wrong.parse::<Address>().unwrap_err().to_string().contains(wrong));
        }
    }
}
