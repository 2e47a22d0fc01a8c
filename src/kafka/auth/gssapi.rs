//! Kerberos through the system's GSSAPI library. It is loaded on first use, so that the program starts without it.
#![expect(unsafe_code, reason = "the crates for GSSAPI link to the library, which few machines then start without")]

use std::{
    ffi::{c_char, c_int, c_void},
    ptr::{null, null_mut},
    slice,
    sync::{Arc, LazyLock},
};

use libloading::Library;

use super::keytab::OpenKeytab;
use crate::{kafka::errors::quoted, model::connection::Kerberos};

const LIBRARY: &str = "libgssapi_krb5.so.2";
/// 1.2.840.113554.1.2.1.4, for `service@host`.
const HOST_BASED: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";
/// 1.2.840.113554.1.2.2.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const MUTUAL: u32 = 2;
const INITIATE: c_int = 1;
const CONTINUE_NEEDED: u32 = 1;
/// The bits of a status that mean a failure.
const FAILED: u32 = 0xffff_0000;

type Handle = *mut c_void;

#[repr(C)]
struct Buffer {
    length: usize,
    value: *const u8,
}

#[repr(C)]
struct Oid {
    length: u32,
    value: *const u8,
}

#[repr(C)]
struct OidSet {
    count: usize,
    elements: *const Oid,
}

#[repr(C)]
struct Store {
    count: u32,
    keys_and_values: *const [*const c_char; 2],
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self { length: bytes.len() as u32, value: bytes.as_ptr() }
    }
}

impl Buffer {
    const EMPTY: Self = Self { length: 0, value: null() };

    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), value: bytes.as_ptr() }
    }
}

/// Declares the functions, each without its first argument: the place for its minor status.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        struct Gss {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: Library,
        }

        // SAFETY: the types are those of RFC 2744 and of MIT's extension, and the library stays loaded.
        static GSS: LazyLock<Result<Gss, libloading::Error>> = LazyLock::new(|| unsafe {
            let library = Library::new(LIBRARY)?;
            Ok(Gss { $($name: *library.get(stringify!($name))?,)* _library: library })
        });
    };
}

functions! {
    gss_import_name(&Buffer, Option<&Oid>, &mut Handle);
    gss_acquire_cred_from(Handle, u32, &OidSet, c_int, Option<&Store>, &mut Handle, Handle, Handle);
    gss_init_sec_context(Handle, &mut Handle, Handle, Handle, u32, u32, Handle, &Buffer, Handle, &mut Buffer, Handle, Handle);
    gss_unwrap(Handle, &Buffer, &mut Buffer, Handle, Handle);
    gss_wrap(Handle, c_int, u32, &Buffer, Handle, &mut Buffer);
    gss_display_status(u32, c_int, Handle, &mut u32, &mut Buffer);
    gss_release_buffer(&mut Buffer);
    gss_release_name(&mut Handle);
    gss_release_cred(&mut Handle);
    gss_delete_sec_context(&mut Handle, Handle);
}

pub struct Credentials {
    service: String,
    principal: Option<String>,
    keytab: Option<OpenKeytab>,
}

impl Credentials {
    pub fn new(Kerberos { service, principal, keytab }: &Kerberos) -> Result<Self, String> {
        let keytab = keytab.as_ref().map(|keytab| OpenKeytab::new(keytab, principal.as_deref())).transpose()?;
        Ok(Self { service: service.clone(), principal: principal.clone(), keytab })
    }
}

/// One login to one broker. Its calls may ask the KDC, and so block.
pub struct Session {
    gss: &'static Gss,
    user: Handle,
    broker: Handle,
    credential: Handle,
    context: Handle,
    /// Keeps the keytab's file open. Once it is closed, its path may name another policy's.
    _credentials: Arc<Credentials>,
}

// SAFETY: the handles are this session's alone, and are tied to no thread.
unsafe impl Send for Session {}

impl Session {
    pub fn new(credentials: &Arc<Credentials>, host: &str) -> Result<Self, String> {
        let Credentials { service, principal, keytab } = &**credentials;
        let gss = GSS.as_ref().map_err(|_| format!("it needs {LIBRARY}; install MIT Kerberos's libraries"))?;
        let [user, broker, credential, context] = [null_mut(); 4];
        let mut it = Self { gss, user, broker, credential, context, _credentials: credentials.clone() };
        let (target, kind) = (format!("{service}@{host}"), Oid::of(HOST_BASED));
        // With no mechanism named, SPNEGO is tried too, and its success alone would mean the default ticket cache.
        let kerberos = Oid::of(KERBEROS);
        let mechanisms = OidSet { count: 1, elements: &kerberos };
        let entries = keytab.as_ref().map(|keytab| {
            [[c"client_keytab".as_ptr(), keytab.path.as_ptr()], [c"ccache".as_ptr(), keytab.cache.as_ptr()]]
        });
        let store = entries.as_ref().map(|entries| Store { count: 2, keys_and_values: entries.as_ptr() });
        // SAFETY: all that is pointed to outlives the calls, which copy it. `Drop` releases the handles.
        unsafe {
            gss.call(|minor, _| {
                (gss.gss_import_name)(minor, &Buffer::of(target.as_bytes()), Some(&kind), &mut it.broker)
            })?;
            if let Some(principal) = principal {
                gss.call(|minor, _| {
                    (gss.gss_import_name)(minor, &Buffer::of(principal.as_bytes()), None, &mut it.user)
                })?;
            }
            gss.call(|minor, _| {
                let (none, store) = (null_mut(), store.as_ref());
                (gss.gss_acquire_cred_from)(
                    minor,
                    it.user,
                    u32::MAX,
                    &mechanisms,
                    INITIATE,
                    store,
                    &mut it.credential,
                    none,
                    none,
                )
            })?;
        }
        Ok(it)
    }

    /// The answer to the broker's last token, and whether the broker has now proved who it is.
    pub fn step(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool), String> {
        let (Self { gss, credential, context, broker, .. }, none) = (self, null_mut());
        // SAFETY: the handles are alive or null, and the optional arguments are null.
        let (status, answer) = gss.call(|minor, out| unsafe {
            let token = &Buffer::of(token);
            (gss.gss_init_sec_context)(
                minor,
                *credential,
                context,
                *broker,
                none,
                MUTUAL,
                0,
                none,
                token,
                none,
                out,
                none,
                none,
            )
        })?;
        Ok((answer, status & CONTINUE_NEEDED == 0))
    }

    /// Answers the broker's offer of security layers. Kafka uses none.
    pub fn choose_no_layer(&mut self, offer: &[u8]) -> Result<Vec<u8>, String> {
        const NO_LAYER: [u8; 4] = [1, 0, 0, 0];
        let (gss, context, none) = (self.gss, self.context, null_mut());
        // SAFETY: the context is alive or null, and the optional arguments are null.
        unsafe {
            gss.call(|minor, out| (gss.gss_unwrap)(minor, context, &Buffer::of(offer), out, none, none))?;
            Ok(gss.call(|minor, out| (gss.gss_wrap)(minor, context, 0, 0, &Buffer::of(&NO_LAYER), none, out))?.1)
        }
    }
}

impl Gss {
    /// Gives the status, and whatever the call has put into the buffer.
    fn call(&self, function: impl FnOnce(*mut u32, &mut Buffer) -> u32) -> Result<(u32, Vec<u8>), String> {
        const OF_MECHANISM: c_int = 2;
        let (mut minor, mut out) = (0, Buffer::EMPTY);
        let status = function(&mut minor, &mut out);
        let bytes = self.take(&mut out);
        if status & FAILED == 0 {
            return Ok((status, bytes));
        }
        let (code, kind) = if minor == 0 { (status, 1) } else { (minor, OF_MECHANISM) };
        // SAFETY: every place that it writes to is alive.
        unsafe { (self.gss_display_status)(&mut 0, code, kind, null_mut(), &mut 0, &mut out) };
        Err(quoted(&String::from_utf8_lossy(&self.take(&mut out))))
    }

    fn take(&self, buffer: &mut Buffer) -> Vec<u8> {
        if buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library has filled the buffer, and it is released only here.
        unsafe {
            let bytes = slice::from_raw_parts(buffer.value, buffer.length).to_vec();
            (self.gss_release_buffer)(&mut 0, buffer);
            bytes
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: each handle is ours or null, which these calls refuse without harm.
        unsafe {
            (self.gss.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.gss.gss_release_cred)(&mut 0, &mut self.credential);
            (self.gss.gss_release_name)(&mut 0, &mut self.user);
            (self.gss.gss_release_name)(&mut 0, &mut self.broker);
        }
    }
}
