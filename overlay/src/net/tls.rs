//! libp2p's TLS, with X25519 as the only key exchange.
//!
//! The stock client also offers ML-KEM, whose shares cost each side a further full packet. Its list
//! cannot be changed, and its verifier is private. So this is that verifier, over libp2p's own checks.

use std::{error::Error, sync::Arc};

use libp2p::{
    identity::Keypair,
    tls::{self, certificate},
};
use quinn::rustls::{
    self, ClientConfig, DigitallySignedStruct, PeerIncompatible, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, aws_lc_rs::kx_group::X25519},
    pki_types::{CertificateDer, ServerName, UnixTime},
    version::TLS13,
};

pub(super) fn client_config(key: &Keypair) -> Result<ClientConfig, Box<dyn Error + Send + Sync>> {
    let stock = tls::make_client_config(key, None)?;
    let provider =
        CryptoProvider { kx_groups: vec![X25519], ..(**stock.crypto_provider()).clone() };
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier))
        .with_client_cert_resolver(stock.client_auth_cert_resolver);
    (config.alpn_protocols, config.key_log) = (stock.alpn_protocols, stock.key_log);
    Ok(config)
}

/// Accepts one certificate that a peer's key has signed. The dialler then checks which peer that is.
#[derive(Debug)]
struct Verifier;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !intermediates.is_empty() {
            return Err(rustls::Error::General("a peer has exactly one certificate".into()));
        }
        certificate::parse(certificate)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        certificate::parse(certificate)?.verify_signature(
            signed.scheme,
            message,
            signed.signature(),
        )?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::{ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ED25519};
        vec![ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ED25519]
    }
}
