#include "comm/ranks_transport.h"

#include <unistd.h>

mt_host mt_own_host(void)
{
    mt_host host = {{0}};
    gethostname(host.text, sizeof host.text - 1);
    return host;
}
