//! Gives librdkafka its token for OAUTHBEARER.
#![expect(unsafe_code, reason = "`rdkafka`'s own call takes no extensions")]

use std::{collections::BTreeMap, ffi::CString};

use rdkafka::{
    bindings::rd_kafka_oauthbearer_set_token, client::Client, types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
};

use super::{auth::Token, client::Context};

pub fn set(client: &Client<Context>, token: &Token, extensions: &BTreeMap<String, String>) -> Result<(), String> {
    // Its own message may quote the token.
    const REFUSED: &str = "librdkafka refuses the token or an extension";
    let text = |text: &String| CString::new(text.as_str()).map_err(|_| REFUSED);
    let value = text(token.value.expose())?;
    let pairs: Vec<_> =
        extensions.iter().flat_map(|(name, value)| [name, value]).map(text).collect::<Result<_, _>>()?;
    let (mut pointers, mut message) = (Vec::from_iter(pairs.iter().map(|it| it.as_ptr())), [0; 256]);
    // SAFETY: the texts and the room for the message outlive the call, which copies what it keeps.
    let outcome = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires.as_millisecond(),
            c"evenkeel".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            message.as_mut_ptr(),
            message.len(),
        )
    };
    if outcome == RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(REFUSED.into()) }
}
