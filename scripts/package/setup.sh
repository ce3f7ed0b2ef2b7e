#!/bin/sh
# Makes the service's user and settings, unless they exist. It is also the .deb's postinst.
set -eu
[ "${1:-configure}" = configure ] || exit 0

getent passwd drumlin >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/drumlin --shell /usr/sbin/nologin drumlin

# With a password given, the first start prints none to the journal.
if [ ! -e /etc/default/drumlin ]; then
    umask 077
    cat >/etc/default/drumlin <<END
# Any flag of "drumlin serve --help" can be set here, such as DRUMLIN_MEMORY_LIMIT=8GiB.
# The password of the user postgres. Only the first start reads it.
DRUMLIN_PASSWORD=$(head -c 18 /dev/urandom | base64 | tr '+/' 'xy')
END
    echo "Start Drumlin with: systemctl enable --now drumlin. Its password is in /etc/default/drumlin."
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart drumlin.service
fi
