//! TLS termination for the mock server, with a generated self-signed certificate.

use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::MockServer;

/// Serves `server` over TLS. Returns the HTTPS URL and the certificate in PEM format.
pub fn start_tls_server(server: &MockServer) -> (String, String) {
    let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(certified_key.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "the provider that the client uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certified_key.cert.der().clone()], key);
    let (config, handle_connection) = (Arc::new(config.unwrap()), server.create_connection_handler());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            handle_connection(&mut StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream));
        }
    });
    (url, certified_key.cert.pem())
}
