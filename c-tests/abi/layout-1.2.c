/* DAT 1.2 on a 64-bit host, as Linux's compat-dapl 1.2.19 has it. Compiling this is the test. */

#include <dat/udat.h>
#include <dat/dat_registry.h>

#define HOLDS(claim) _Static_assert(claim, #claim)

HOLDS(DAT_VERSION_MAJOR == 1 && DAT_VERSION_MINOR == 2);
HOLDS(sizeof(DAT_LMR_TRIPLET) == 24 && offsetof(DAT_LMR_TRIPLET, virtual_address) == 8);
HOLDS(sizeof(DAT_RMR_TRIPLET) == 24 && offsetof(DAT_RMR_TRIPLET, target_address) == 8);
HOLDS(sizeof(DAT_EVENT) == 48 && offsetof(DAT_DTO_COMPLETION_EVENT_DATA, transfered_length) == 24);
HOLDS(sizeof(DAT_EP_ATTR) == 104 && offsetof(DAT_EP_ATTR, qos) == 24);
HOLDS(sizeof(DAT_EP_PARAM) == 192 && offsetof(DAT_EP_PARAM, local_ia_address_ptr) == 16);
HOLDS(sizeof(DAT_IA_ATTR) == 688 && offsetof(DAT_IA_ATTR, max_mtu_size) == 592);
HOLDS(sizeof(DAT_PROVIDER_ATTR) == 504);
HOLDS(sizeof(DAT_LMR_PARAM) == 80 && sizeof(DAT_RMR_PARAM) == 48 && sizeof(DAT_CNO_PARAM) == 24);
HOLDS(sizeof(DAT_PROVIDER) == offsetof(DAT_PROVIDER, srq_set_lw_func) + 8);
HOLDS(DAT_IA_FIELD_ALL == 0x7FFFFFFFF && DAT_IA_FIELD_IA_TRANSPORT_ATTR == 0x100000000);
HOLDS(DAT_EP_FIELD_ALL == 0x7FFFF7FF && DAT_EP_FIELD_SRQ_HANDLE == 0x400);
HOLDS(DAT_PROVIDER_FIELD_ALL == 0x3FFFFFF && DAT_LMR_FIELD_ALL == 0x3FF && DAT_RMR_FIELD_ALL == 0x1F);
HOLDS(DAT_SRQ_STATE_OPERATIONAL == 0 && DAT_CNO_FIELD_ALL == 3);
HOLDS(DAT_PZ_SHAREABLE == 1 && DAT_PZ_SAME != DAT_PZ_SHAREABLE && DAT_PZ_SAME != DAT_PZ_UNIQUE);
HOLDS(DAT_NOT_IMPLEMENTED == 0xFFFF0000 && DAT_INVALID_HANDLE1 == 26 && DAT_NAME_NOT_REGISTERED == 98);

DAT_RETURN dat_cr_reject(DAT_CR_HANDLE);
DAT_RETURN dat_rmr_bind(DAT_RMR_HANDLE, const DAT_LMR_TRIPLET *, DAT_MEM_PRIV_FLAGS, DAT_EP_HANDLE,
                        DAT_RMR_COOKIE, DAT_COMPLETION_FLAGS, DAT_RMR_CONTEXT *);
DAT_RETURN dat_lmr_create(DAT_IA_HANDLE, DAT_MEM_TYPE, DAT_REGION_DESCRIPTION, DAT_VLEN,
                          DAT_PZ_HANDLE, DAT_MEM_PRIV_FLAGS, DAT_LMR_HANDLE *, DAT_LMR_CONTEXT *,
                          DAT_RMR_CONTEXT *, DAT_VLEN *, DAT_VADDR *);
