//! Holds librdkafka to the hosts that are allowed. It reads Kafka's metadata itself, so a server could tell it of
//! other brokers than it tells us of.
#![expect(unsafe_code, reason = "`rdkafka` does not wrap librdkafka's callback for connections")]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    io,
    net::IpAddr,
};

use rdkafka::{
    bindings::{rd_kafka_brokers_add, rd_kafka_conf, rd_kafka_conf_set_connect_cb},
    client::Client,
};

use super::client::Context;
use crate::lock::locked;

/// For a client that was made with no bootstrap servers, and so has connected to nothing.
pub fn bootstrap(client: &Client<Context>, servers: &str) -> Result<(), String> {
    let servers = CString::new(servers).map_err(|error| error.to_string())?;
    // SAFETY: the settings live as long as the client, in memory that it owns. Only a broker's thread reads the
    // callback, and none exists before the second call, which copies its text.
    unsafe {
        rd_kafka_conf_set_connect_cb(rd_kafka_conf(client.native_ptr()).cast_mut(), Some(connect));
        rd_kafka_brokers_add(client.native_ptr(), servers.as_ptr());
    }
    Ok(())
}

/// Gives 0 or an `errno`. `broker` is `host:port`.
unsafe extern "C" fn connect(
    socket: c_int,
    address: *const libc::sockaddr,
    length: c_int,
    broker: *const c_char,
    opaque: *mut c_void,
) -> c_int {
    // SAFETY: `rdkafka` makes our context the opaque, and keeps it for the client's life. librdkafka passes a text
    // and an address of the family that it names, both valid for this call.
    let (context, broker, ip) = unsafe {
        let ip = match c_int::from((*address).sa_family) {
            libc::AF_INET => {
                IpAddr::from(address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr.to_ne_bytes())
            }
            libc::AF_INET6 => IpAddr::from(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr),
            _ => return libc::EAFNOSUPPORT,
        };
        (&*opaque.cast::<Context>(), CStr::from_ptr(broker).to_string_lossy(), ip)
    };
    let host = broker.rsplit_once(':').map_or(&*broker, |(host, _)| host);
    if let Err(refusal) = context.egress.check(host, Some(ip)) {
        *locked(&context.last_error) = Some(refusal.to_string());
        return libc::EACCES;
    }
    // SAFETY: the socket, the address and its length are librdkafka's own.
    if unsafe { libc::connect(socket, address, length as libc::socklen_t) } == 0 {
        return 0;
    }
    io::Error::last_os_error().raw_os_error().filter(|&code| code != libc::EINPROGRESS).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, sync::Arc, time::Duration};

    use rdkafka::producer::{BaseProducer, Producer};

    use super::*;
    use crate::{
        egress::Egress,
        kafka::{auth::Security, client::LazyClient},
    };

    #[tokio::test]
    async fn librdkafka_connects_only_to_a_host_that_is_allowed() {
        for (allowed, connects) in [("10.0.0.0/8", false), ("127.0.0.1", true)] {
            let server = TcpListener::bind("127.0.0.1:0").unwrap();
            let servers = [server.local_addr().unwrap().to_string().parse().unwrap()];
            let egress = Egress { hosts: Some(vec![allowed.parse().unwrap()]), ..Egress::default() };
            let security = Arc::new(Security::new(&Default::default(), &servers, egress).unwrap());
            server.set_nonblocking(true).unwrap();
            let tried = move |client: &BaseProducer<Context>| loop {
                let _ = client.client().fetch_metadata(None, Duration::from_millis(50));
                let (is_refused, is_reached) =
                    (locked(&client.context().last_error).is_some(), server.accept().is_ok());
                if is_refused || is_reached {
                    return Ok(is_reached);
                }
            };
            assert_eq!(LazyClient::new(&servers, security).with(tried).await, Ok(connects));
        }
    }
}
