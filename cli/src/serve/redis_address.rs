//! Where Redis is, as the command line gives it, and the clients that reach it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use redis::cluster::{ClusterClient, ClusterClientBuilder};
use redis::{Client, ConnectionAddr, ConnectionInfo, RedisResult, TlsCertificates};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

#[derive(clap::Args)]
pub struct RedisOptions {
    /// Keep the limits in this Redis, such as redis://127.0.0.1:6379 (rediss:// for TLS), so that several
    /// copies can share them
    #[arg(long, env = "WEIR_REDIS", hide_env_values = true, value_name = "URL")]
    redis: Vec<String>,
    /// That is a node of a Redis Cluster. To name several, repeat --redis, or put spaces between the URLs
    #[arg(long, requires = "redis")]
    redis_cluster: bool,
    /// For rediss://, trust the certificate authorities in this PEM file, and not the system's
    #[arg(long, requires = "redis", value_name = "FILE")]
    redis_ca: Option<PathBuf>,
}

/// A URL may hold a password, so no error quotes one.
pub struct Address {
    /// At least one, and exactly one if this is no cluster.
    seeds: Vec<ConnectionInfo>,
    certificates: Option<TlsCertificates>,
    pub is_cluster: bool,
}

/// A space may also be part of a password, so it separates only whole URLs.
fn urls(text: &str) -> Vec<&str> {
    let words: Vec<_> = text.split_whitespace().collect();
    if words.len() > 1 && words.iter().all(|word| word.contains("://")) { words } else { vec![text] }
}

fn read_authorities(path: &Path) -> Result<TlsCertificates> {
    let pem = fs::read(path)?;
    CertificateDer::from_pem_slice(&pem).context("this is not a certificate in PEM format")?;
    Ok(TlsCertificates { client_tls: None, root_cert: Some(pem) })
}

impl RedisOptions {
    pub fn address(&self) -> Result<Option<Address>> {
        let seeds = self.redis.iter().flat_map(|text| urls(text)).map(str::parse);
        let seeds: Vec<ConnectionInfo> = seeds.collect::<Result<_, _>>().context("--redis")?;
        let Some(first) = seeds.first() else { return Ok(None) };
        ensure!(seeds.len() == 1 || self.redis_cluster, "--redis: several URLs need --redis-cluster");
        ensure!(
            self.redis_ca.is_none() || matches!(first.addr(), ConnectionAddr::TcpTls { .. }),
            "--redis-ca is for TLS, so the URL must begin with rediss://"
        );
        let read = |path: &Path| read_authorities(path).context(format!("--redis-ca {}", path.display()));
        let certificates = self.redis_ca.as_deref().map(read).transpose()?;

        let address = Address { seeds, certificates, is_cluster: self.redis_cluster };
        // Building a client connects to nothing, and finds the settings that could never work.
        if address.is_cluster {
            address.cluster(&[]).build().context("--redis")?;
        } else {
            address.single().context("--redis")?;
        }
        Ok(Some(address))
    }
}

impl Address {
    pub fn single(&self) -> RedisResult<Client> {
        let server = self.seeds[0].clone();
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(server, certificates.clone()),
            None => Client::open(server),
        }
    }

    /// A client that starts from the seeds, and from these other hosts and ports.
    pub fn cluster(&self, others: &[(String, u16)]) -> ClusterClientBuilder {
        let others = others.iter().map(|other| {
            let mut address = self.seeds[0].addr().clone();
            if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address
            {
                (*host, *port) = other.clone();
            }
            self.seeds[0].clone().set_addr(address)
        });
        let builder = ClusterClient::builder(self.seeds.iter().cloned().chain(others));
        match &self.certificates {
            Some(certificates) => builder.certs(certificates.clone()),
            None => builder,
        }
    }
}
