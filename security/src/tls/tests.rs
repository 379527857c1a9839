//! A server's session against rustls's own client, with the bytes between them cut up at random.

use std::io::{Read, Write};
use std::sync::Arc;

use bytes::BufMut;
use ringlog_testkit::certificates::{Identity, params};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::*;

struct Pair {
    client: ClientConnection,
    server: TlsSession,
    random: fastrand::Rng,
    received: Vec<u8>,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let mut settings = TlsSettings::default();
        settings.set("ssl.keystore.key", &own.signing_key.serialize_pem()).unwrap();
        settings.set("ssl.keystore.certificate.chain", &own.cert.pem()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        let mut config = ClientConfig::builder_with_provider(Arc::new(settings.provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        // The smallest spreads each message of the handshake over many records.
        config.max_fragment_size = [Some(32), None][seed as usize % 2];
        let name = "localhost".try_into().unwrap();
        let mut client = ClientConnection::new(Arc::new(config), name).unwrap();
        client.set_buffer_limit(None);
        let server = ServerTls::new(settings, ClientAuth::None).unwrap().accept().unwrap();
        Self { client, server, random: fastrand::Rng::with_seed(seed), received: Vec::new() }
    }

    fn client_output(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.client.write_tls(&mut bytes).unwrap() > 0 {}
        bytes
    }

    fn feed_server(&mut self, mut bytes: &[u8]) -> Result<(), TlsError> {
        while !bytes.is_empty() {
            let most = 1 << self.random.usize(0..16);
            let piece;
            (piece, bytes) = bytes.split_at(self.random.usize(1..=most).min(bytes.len()));
            let start = [0, RECORD_MAX_BYTES][self.random.usize(..2)];
            let mut buffer = [&vec![0; start], piece].concat();
            let mut room = (&mut self.received).limit(self.random.usize(..20_000));
            self.server.decrypt(&mut buffer, start, &mut room)?;
        }
        self.server.take_surplus(&mut self.received);
        Ok(())
    }

    /// Returns the plaintext.
    fn feed_client(&mut self, records: &[u8]) -> Vec<u8> {
        let (bytes, mut plain) = ([&self.server.take_output(), records].concat(), Vec::new());
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            self.client.read_tls(&mut rest).unwrap();
            self.client.process_new_packets().unwrap();
            // It ends with "would block".
            let _ = self.client.reader().read_to_end(&mut plain);
        }
        plain
    }

    fn shake_hands(&mut self) {
        while self.server.is_handshaking() {
            let bytes = self.client_output();
            self.feed_server(&bytes).unwrap();
            self.feed_client(&[]);
        }
    }
}

#[test]
fn bytes_cross_intact_however_they_are_cut_and_while_keys_change() {
    for seed in 0..8 {
        let mut pair = Pair::new(seed);
        pair.shake_hands();
        for _ in 0..8 {
            let mut plain = vec![0; pair.random.usize(1..40_000)];
            pair.random.fill(&mut plain);
            if pair.random.bool() {
                pair.client.refresh_traffic_keys().unwrap();
            }
            pair.client.writer().write_all(&plain).unwrap();
            let sent = pair.client_output();
            // The server sends while a record is half there.
            let (early, late) = sent.split_at(pair.random.usize(..sent.len()));
            pair.feed_server(early).unwrap();
            let mut records = vec![0; TlsSession::encrypted_bytes_max(plain.len())];
            let length = pair.server.encrypt(&plain, &mut records).unwrap();
            assert!(pair.feed_client(&records[..length]) == plain, "seed {seed}");
            pair.feed_server(late).unwrap();
            assert!(std::mem::take(&mut pair.received) == plain, "seed {seed}");
            assert_eq!(pair.server.unfinished_bytes(), 0);
        }
        pair.client.send_close_notify();
        let notice = pair.client_output();
        pair.feed_server(&notice).unwrap();
        assert!(pair.server.has_peer_closed());
    }
}

#[test]
fn damaged_bytes_are_never_delivered_and_never_cause_a_panic() {
    for seed in 0..200 {
        let mut pair = Pair::new(seed);
        if seed % 4 < 2 {
            pair.shake_hands();
        }
        pair.client.writer().write_all(b"payment").unwrap();
        let mut bytes = pair.client_output();
        // The header's version is the one part that TLS 1.3 leaves unprotected.
        let at = pair.random.usize(3..bytes.len());
        bytes[at] ^= pair.random.u8(1..);
        if pair.feed_server(&bytes).is_err() {
            assert!(pair.server.absorb(&mut bytes).is_err(), "seed {seed}");
            assert!(pair.server.encrypt(b"x", &mut [0; 1024]).is_err(), "seed {seed}");
        }
        pair.server.close();
        assert_eq!(pair.received, b"", "seed {seed}");
    }
}

#[test]
fn a_server_knows_when_its_certificate_expires() {
    // Dates from 2050 on have another encoding.
    for (year, seconds) in [(2031, 1_924_992_000), (2050, 2_524_608_000)] {
        let mut params = params("broker", &[]);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let (own, mut settings) = (Identity::new(params, None), TlsSettings::default());
        settings.set("ssl.keystore.key", &own.key).unwrap();
        settings.set("ssl.keystore.certificate.chain", &own.certificate).unwrap();
        let server = ServerTls::new(settings, ClientAuth::None).unwrap();
        assert_eq!(server.expiry_seconds(), Some(seconds));
    }
}
