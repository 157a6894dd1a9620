# packaging/build defines rk_version, rk_packager and rk_files, a directory with the files in place.
# The binary may be another architecture's, so nothing strips or rewrites the files.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: ringkeeper
Version: %{rk_version}
Release: 1
Summary: Drop-in replacement for the Apache ZooKeeper server
License: Apache-2.0
Packager: %{rk_packager}
Requires: bash, coreutils, grep, sed, util-linux
Requires(pre): /usr/sbin/groupadd, /usr/sbin/useradd
Suggests: krb5-libs, logrotate

%description
It speaks ZooKeeper's protocols and uses its configuration and data files.
It can be installed beside ZooKeeper, and is not started by installing it.

%install
cp -a "%{rk_files}/." "%{buildroot}"

%pre
getent group zookeeper >/dev/null || groupadd --system zookeeper
getent passwd zookeeper >/dev/null ||
  useradd --system --gid zookeeper --home-dir /var/lib/ringkeeper --shell /sbin/nologin zookeeper

# The service is neither started nor restarted: members of an ensemble must go one at a time.
%post
for directory in /var/lib/ringkeeper /var/log/ringkeeper; do
  [ -d "$directory" ] || install -d -m 750 -o zookeeper -g zookeeper "$directory"
done
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

# The data and the user stay.
%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable --now ringkeeper.service || :
fi

%files
%defattr(-,root,root,-)
%dir /etc/ringkeeper
%config(noreplace) /etc/ringkeeper/zoo.cfg
%config(noreplace) /etc/default/ringkeeper
%config(noreplace) /etc/logrotate.d/ringkeeper
/usr/bin/ringkeeper
/usr/lib/systemd/system/ringkeeper.service
/usr/share/ringkeeper
/usr/share/bash-completion/completions/ringkeeper
/usr/share/fish/vendor_completions.d/ringkeeper.fish
/usr/share/zsh/site-functions/_ringkeeper
%doc /usr/share/man/man1/ringkeeper.1.gz
%doc /usr/share/doc/ringkeeper
%license /usr/share/licenses/ringkeeper
