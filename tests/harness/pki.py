"""Certificates and stores, made by openssl and keytool as an operator would make them."""

import ssl
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .client import Client
from .ports import HOST

PASSWORD = "sesame-1234"
EC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("rsa:2048",)
FOR_HOST = f"subjectAltName=IP:{HOST}"
AUTHORITY = "basicConstraints=critical,CA:true"


class Holder(NamedTuple):
    """`chain` holds the certificate and those above it, and `pem` the key as well."""

    key: Path
    certificate: Path
    chain: Path
    pem: Path


class Pki:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._count = 0
        self.ca = self.issue("/CN=Root", [AUTHORITY], self_signed=True)
        self.server = self.issue("/CN=server", [FOR_HOST])
        self.client = self.issue("/O=Example/CN=client", ["extendedKeyUsage=clientAuth"])

    def path(self, suffix: str) -> Path:
        self._count += 1
        return self.directory / f"{self._count}{suffix}"

    def file(self, suffix: str, content: bytes) -> Path:
        path = self.path(suffix)
        path.write_bytes(content)
        return path

    def issue(
        self,
        subject: str,
        extensions: Sequence[str] = (),
        issuer: Holder | None = None,
        self_signed: bool = False,
        issued_in_days: float = 0,
        kind: Sequence[str] = EC,
        key: Path | None = None,
        flags: Sequence[str] = (),
    ) -> Holder:
        """Without extensions, OpenSSL before 3.2 makes an X.509 v1 certificate."""
        request, certificate = self.path(".csr"), self.path(".pem")
        if key:
            source: list[object] = ["-key", key]
        else:
            key = self.path(".key")
            source = ["-newkey", *kind, "-nodes", "-keyout", key]
        names = ["-utf8", "-multivalue-rdn", "-subj", subject]
        openssl("req", "-new", *source, "-out", request, *names)
        above = None if self_signed else issuer or self.ca
        signer = ["-CA", above.certificate, "-CAkey", above.key] if above else ["-key", key]
        if extensions:
            signer += ["-extfile", self.file(".ext", "\n".join(extensions).encode())]
        signing = ["x509", "-req", "-in", request, "-days", 2, "-out", certificate, *signer]
        openssl(*signing, *flags, in_days=issued_in_days)
        chain = certificate.read_bytes() + (above.chain.read_bytes() if above else b"")
        pem = self.file(".pem", key.read_bytes() + chain)
        return Holder(key, certificate, self.file(".pem", chain), pem)

    def revocation_list(
        self,
        *revoked: Holder,
        issuer: Holder | None = None,
        setup: str = "",
        flags: Sequence[str] = (),
    ) -> bytes:
        issuer = issuer or self.ca
        index = self.file(".index", b"")
        text = f"[ca]\ndefault_ca=a\n[a]\ndatabase={index}\ndefault_md=sha256\n{setup}"
        ca = ["ca", "-config", self.file(".cnf", text.encode())]
        ca += ["-cert", issuer.certificate, "-keyfile", issuer.key]
        for holder in revoked:
            openssl(*ca, "-revoke", holder.certificate)
        return openssl(*ca, "-gencrl", "-crldays", 1, *flags)

    def pkcs12(self, holder: Holder, *flags: str) -> Path:
        store = openssl(
            "pkcs12", "-export", "-in", holder.pem, "-passout", f"pass:{PASSWORD}", *flags
        )
        return self.file(".p12", store)

    def settings(self, prefix: str = "ssl.", holder: Holder | None = None) -> dict[str, object]:
        return {
            f"{prefix}keyStore.location": (holder or self.server).pem,
            f"{prefix}trustStore.location": self.ca.certificate,
        }

    def context(self, holder: Holder | None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca.certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if holder:
            context.load_cert_chain(holder.pem)
        return context


class TlsClient(Client):
    socket: ssl.SSLSocket

    def __init__(self, port: int, context: ssl.SSLContext) -> None:
        super().__init__(port)
        self.socket = context.wrap_socket(self.socket, server_hostname=HOST)

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)


def curve(bits: int) -> Sequence[str]:
    return ("ec", "-pkeyopt", f"ec_paramgen_curve:P-{bits}")


def openssl(*arguments: object, in_days: float = 0) -> bytes:
    command = ["openssl", *map(str, arguments)]
    if in_days:
        library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
        command = [
            "env",
            f"LD_PRELOAD={library}",
            f"FAKETIME={round(in_days * 86_400):+}",
            *command,
        ]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def keytool(store: Path, *arguments: object) -> None:
    quick = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-noprompt"]
    command = ["keytool", *quick, *arguments, "-keystore", store, "-storepass", PASSWORD]
    done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
