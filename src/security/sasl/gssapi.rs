//! The system's GSSAPI library (RFC 2744), loaded when Kerberos is first needed.
//!
//! Calls read files and may wait for the KDC, so none is made on a shard or the sequencer.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::{env, fs, slice};

use libloading::Library;

use super::SaslError;

const LIBRARY: &str = "libgssapi_krb5.so.2";

const CONTINUE_NEEDED: u32 = 1;
const MUTUAL_FLAG: u32 = 2;
const INTEGRITY_FLAG: u32 = 32;
const ANONYMOUS_FLAG: u32 = 64;
const INDEFINITE: u32 = u32::MAX;
const MAJOR_CODE: c_int = 1;
const MECHANISM_CODE: c_int = 2;

/// 1.2.840.113554.1.2.2
const KERBEROS: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
/// 1.2.840.113554.1.2.2.1
const PRINCIPAL_NAME: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");
/// 1.2.840.113554.1.2.1.4
const SERVICE_NAME: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04");

type GssHandle = *mut c_void;

#[repr(C)]
struct Oid {
    len: u32,
    bytes: *const u8,
}

#[repr(C)]
struct OidSet {
    count: usize,
    elements: *const Oid,
}

#[repr(C)]
struct KeyValue {
    key: *const c_char,
    value: *const c_char,
}

#[repr(C)]
struct KeyValueSet {
    count: u32,
    elements: *const KeyValue,
}

/// Bytes that the library only reads.
#[repr(C)]
struct GssInput<'a> {
    len: usize,
    bytes: *const u8,
    borrow: PhantomData<&'a [u8]>,
}

/// Bytes that the library allocates.
#[repr(C)]
struct GssOutput {
    len: usize,
    bytes: *mut u8,
}

/// Each function also takes a place for the minor status first, and returns the major status.
macro_rules! api {
    ($($name:ident($($argument:ty),*);)*) => {
        struct Api {
            $($name: unsafe extern "C" fn(&mut u32, $($argument),*) -> u32,)*
            _library: Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: the library's initialisers have no preconditions, the types are those of its
            // headers, and it stays loaded for as long as the pointers are kept.
            unsafe {
                let library = Library::new(LIBRARY)?;
                Ok(Api { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
            }
        }
    };
}

api! {
    gss_import_name(&GssInput, &Oid, &mut GssHandle);
    gss_canonicalize_name(GssHandle, &Oid, &mut GssHandle);
    gss_display_name(GssHandle, &mut GssOutput, *mut GssHandle);
    gss_display_status(u32, c_int, *const Oid, &mut u32, &mut GssOutput);
    gss_acquire_cred_from(GssHandle, u32, &OidSet, c_int, *const KeyValueSet, &mut GssHandle, *mut GssHandle, *mut u32);
    gss_accept_sec_context(
        &mut GssHandle, GssHandle, &GssInput, GssHandle, &mut GssHandle, *mut GssHandle, &mut GssOutput, &mut u32, *mut u32, *mut GssHandle
    );
    gss_init_sec_context(
        GssHandle, &mut GssHandle, GssHandle, &Oid, u32, u32, GssHandle, &GssInput, *mut GssHandle, &mut GssOutput, &mut u32, *mut u32
    );
    gss_wrap(GssHandle, c_int, u32, &GssInput, *mut c_int, &mut GssOutput);
    gss_unwrap(GssHandle, &GssInput, &mut GssOutput, *mut c_int, *mut u32);
    gss_release_buffer(&mut GssOutput);
    gss_release_name(&mut GssHandle);
    gss_release_cred(&mut GssHandle);
    gss_delete_sec_context(&mut GssHandle, *mut GssOutput);
}

static API: LazyLock<Result<Api, libloading::Error>> = LazyLock::new(load);

/// Calls the library, and gives whether the call is complete.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
let api = api()?;
let mut minor = 0;
        // SAFETY: references outlive the call. Each handle is null or owned by a value of this
        // module that is borrowed meanwhile, and each raw pointer is null where RFC 2744 allows it.
        match unsafe { (api.$name)(&mut minor, $($argument),*) } {
            0 => Ok(true),
            CONTINUE_NEEDED => Ok(false),
            major => Err(failure(api, major, minor)),
        }
    }};
}

/// Frees what the library gave, if it gave anything.
macro_rules! release {
    ($owner:ident, $pointer:tt, |$it:ident| $name:ident($($argument:expr),*)) => {
        impl Drop for $owner {
            fn drop(&mut self) {
                let $it = self;
                if let (false, Ok(api)) = ($it.$pointer.is_null(), &*API) {
                    // SAFETY: the library allocated this, and nothing else owns it.
                    unsafe { (api.$name)(&mut 0, $($argument),*) };
                }
            }
        }
    };
}

release!(GssOutput, bytes, |it| gss_release_buffer(it));
release!(GssName, 0, |it| gss_release_name(&mut it.0));
release!(GssCredential, 0, |it| gss_release_cred(&mut it.0));
release!(GssContext, 0, |it| gss_delete_sec_context(&mut it.0, null_mut()));

fn api() -> Result<&'static Api, SaslError> {
    API.as_ref().map_err(|error| {
        SaslError::Setup(format!("Kerberos needs MIT's library (libgssapi-krb5-2 or krb5-libs): {error}"))
    })
}

fn failure(api: &Api, major: u32, minor: u32) -> SaslError {
    let describe = |code, kind| {
        let mut text = GssOutput::new();
        // SAFETY: the references outlive the call, and a null mechanism means the default.
        unsafe { (api.gss_display_status)(&mut 0, code, kind, null(), &mut 0, &mut text) };
        String::from_utf8_lossy(text.bytes()).trim_end_matches('\0').to_owned()
    };
    // The mechanism's text is the useful one, unless it only describes the absence of an error.
    let detail = Some(describe(minor, MECHANISM_CODE));
    let detail = detail.filter(|text| minor != 0 && !["", "Success", "Unknown error"].contains(&&**text));
    SaslError::Kerberos(detail.unwrap_or_else(|| describe(major, MAJOR_CODE)))
}

/// Names the file to read in place of /etc/krb5.conf. Once there are threads, the name cannot change.
pub fn use_krb5_conf(path: &Path) -> std::io::Result<()> {
    // The library passes over a file that it cannot read.
    fs::File::open(path)?;
    if env::var_os("KRB5_CONFIG").is_some_and(|known| known == path) {
        return Ok(());
    }
    if fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err(std::io::Error::other("a server can begin to use Kerberos only at its start"));
    }
    // SAFETY: there is no other thread to read the environment. GSSAPI has no other way to be told.
    unsafe { env::set_var("KRB5_CONFIG", path) };
    Ok(())
}

impl Oid {
    const fn new(bytes: &'static [u8]) -> Self {
        Self { len: bytes.len() as u32, bytes: bytes.as_ptr() }
    }
}

impl<'a> GssInput<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { len: bytes.len(), bytes: bytes.as_ptr(), borrow: PhantomData }
    }
}

impl GssOutput {
    fn new() -> Self {
        Self { len: 0, bytes: null_mut() }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the library has put that many bytes there, and they last until `self` is dropped.
        if self.bytes.is_null() { &[] } else { unsafe { slice::from_raw_parts(self.bytes, self.len) } }
    }
}

pub struct GssName(GssHandle);

impl GssName {
    /// `first[/host][@realm]`, in the default realm if it names none.
    pub fn principal(text: &str) -> Result<Self, SaslError> {
        let given = Self::import(text, &PRINCIPAL_NAME)?;
        let mut whole = Self(null_mut());
        call!(gss_canonicalize_name(given.0, &KERBEROS, &mut whole.0))?;
        Ok(whole)
    }

    /// The library finds the host's canonical name and its realm as krb5.conf tells it to.
    pub fn service(service: &str, host: &str) -> Result<Self, SaslError> {
        Self::import(&format!("{service}@{host}"), &SERVICE_NAME)
    }

    fn import(text: &str, kind: &Oid) -> Result<Self, SaslError> {
        let mut name = Self(null_mut());
        call!(gss_import_name(&GssInput::new(text.as_bytes()), kind, &mut name.0))?;
        Ok(name)
    }

    pub fn text(&self) -> Result<String, SaslError> {
        let mut text = GssOutput::new();
        call!(gss_display_name(self.0, &mut text, null_mut()))?;
        String::from_utf8(text.bytes().to_vec())
            .map_err(|_| SaslError::Malformed("its principal is not UTF-8"))
    }
}

#[derive(Clone, Copy)]
pub enum CredentialUsage {
    Initiate = 1,
    Accept = 2,
}

pub struct GssCredential(GssHandle);

impl GssCredential {
    /// `store` says where the keys or tickets are. Without a name, any that is there will do.
    pub fn acquire(
        name: Option<&GssName>,
        usage: CredentialUsage,
        store: &[(&CStr, CString)],
    ) -> Result<Self, SaslError> {
        let elements: Vec<_> =
            store.iter().map(|(key, value)| KeyValue { key: key.as_ptr(), value: value.as_ptr() }).collect();
        let settings = KeyValueSet { count: elements.len() as u32, elements: elements.as_ptr() };
        let store = if store.is_empty() { null() } else { &raw const settings };
        let name = name.map_or(null_mut(), |name| name.0);
        let mut credential = Self(null_mut());
        let kerberos = KERBEROS;
        let only_kerberos = OidSet { count: 1, elements: &raw const kerberos };
        call!(gss_acquire_cred_from(
            name,
            INDEFINITE,
            &only_kerberos,
            usage as c_int,
            store,
            &mut credential.0,
            null_mut(),
            null_mut()
        ))?;
        Ok(credential)
    }
}

pub struct GssContext(GssHandle);

// SAFETY: the library lets any thread use a context, provided that only one does at a time.
unsafe impl Send for GssContext {}

impl GssContext {
    /// Checks a client's ticket. Returns the context, the client's name and the reply, which may be empty.
    pub fn accept(credential: &GssCredential, token: &[u8]) -> Result<(Self, GssName, Vec<u8>), SaslError> {
        let mut context = Self(null_mut());
        let mut client = GssName(null_mut());
        let mut reply = GssOutput::new();
        let mut flags = 0;
        let is_complete = call!(gss_accept_sec_context(
            &mut context.0,
            credential.0,
            &GssInput::new(token),
            null_mut(),
            &mut client.0,
            null_mut(),
            &mut reply,
            &mut flags,
            null_mut(),
            null_mut()
        ))?;
        if !is_complete || flags & ANONYMOUS_FLAG != 0 {
            return Err(SaslError::Malformed("it is not the Kerberos ticket of a named client"));
        }
        Ok((context, client, reply.bytes().to_vec()))
    }

    /// Returns the context and the token that presents our ticket.
    pub fn initiate(credential: &GssCredential, server: &GssName) -> Result<(Self, Vec<u8>), SaslError> {
        let mut context = Self(null_mut());
        let (_, token) = context.advance(credential, server, &[])?;
        Ok((context, token))
    }

    /// Checks by its reply that the server holds its key.
    pub fn confirm(
        &mut self,
        credential: &GssCredential,
        server: &GssName,
        reply: &[u8],
    ) -> Result<(), SaslError> {
        match self.advance(credential, server, reply)? {
            (true, _) => Ok(()),
            (false, _) => Err(SaslError::Malformed("it does not prove who the server is")),
        }
    }

    fn advance(
        &mut self,
        ours: &GssCredential,
        server: &GssName,
        token: &[u8],
    ) -> Result<(bool, Vec<u8>), SaslError> {
        let mut reply = GssOutput::new();
        let mut flags = 0;
        let is_complete = call!(gss_init_sec_context(
            ours.0,
            &mut self.0,
            server.0,
            &KERBEROS,
            MUTUAL_FLAG | INTEGRITY_FLAG,
            0,
            null_mut(),
            &GssInput::new(token),
            null_mut(),
            &mut reply,
            &mut flags,
            null_mut()
        ))?;
        Ok((is_complete && flags & MUTUAL_FLAG != 0, reply.bytes().to_vec()))
    }

    /// Signs without encrypting.
    pub fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, SaslError> {
        let mut token = GssOutput::new();
        call!(gss_wrap(self.0, 0, 0, &GssInput::new(message), null_mut(), &mut token))?;
        Ok(token.bytes().to_vec())
    }

    pub fn unwrap(&mut self, token: &[u8]) -> Result<Vec<u8>, SaslError> {
        let mut message = GssOutput::new();
        call!(gss_unwrap(self.0, &GssInput::new(token), &mut message, null_mut(), null_mut()))?;
        Ok(message.bytes().to_vec())
    }
}
