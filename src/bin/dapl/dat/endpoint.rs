//! An endpoint with its event queues and registered memory.

use std::cell::Cell;
use std::time::Duration;
use std::{mem, ptr};

use daplrs::abi::*;
use daplrs::registry::exports::v2::*;

use super::{Address, Evd, Ia, Request, call, copied, microseconds};
use crate::Result;

/// Memory of the peer that RDMA may reach.
#[derive(Clone, Copy)]
pub struct Window {
    pub address: u64,
    pub key: u32,
}

/// Its memory is a row of equal buffers, which calls name by index.
pub struct Endpoint<'ia> {
    handle: DAT_EP_HANDLE,
    lmr: DAT_LMR_HANDLE,
    local_key: DAT_LMR_CONTEXT,
    remote_key: DAT_RMR_CONTEXT,
    /// Cells, because the provider writes here behind shared references.
    memory: Vec<Cell<u8>>,
    pub buffer_size: usize,
    receives: Evd<'ia>,
    requests: Evd<'ia>,
    connection: Evd<'ia>,
}

impl<'ia> Endpoint<'ia> {
    /// How many requests may be posted at once.
    pub const DEPTH: usize = 16;

    pub fn new(ia: &'ia Ia, buffers: usize, buffer_size: usize) -> Result<Self> {
        let depth = Self::DEPTH as DAT_COUNT;
        let mut endpoint = Self {
            handle: ptr::null_mut(),
            lmr: ptr::null_mut(),
            local_key: 0,
            remote_key: 0,
            memory: vec![Cell::new(0); buffers * buffer_size],
            buffer_size,
            receives: Evd::new(ia, 2 * depth, DAT_EVD_DTO_FLAG)?,
            requests: Evd::new(ia, 2 * depth, DAT_EVD_DTO_FLAG)?,
            connection: Evd::new(ia, 4, DAT_EVD_CONNECTION_FLAG)?,
        };
        let mut attributes = DAT_EP_ATTR {
            service_type: DAT_SERVICE_TYPE_RC,
            max_message_size: buffer_size.try_into()?,
            max_rdma_size: buffer_size.try_into()?,
            max_recv_dtos: depth,
            max_request_dtos: depth,
            max_recv_iov: 1,
            max_request_iov: 1,
            max_rdma_read_in: 4,
            max_rdma_read_out: 4,
            max_rdma_read_iov: 1,
            max_rdma_write_iov: 1,
            // SAFETY: zero is valid for every field.
            ..unsafe { mem::zeroed() }
        };
        let for_va = endpoint.memory.as_ptr().cast_mut().cast();
        // SAFETY: the handles are live, the outputs writable, and `drop` frees the region and the
        // endpoint before the memory.
        unsafe {
            call!(dat_lmr_create(
                ia.handle,
                DAT_MEM_TYPE_VIRTUAL,
                DAT_REGION_DESCRIPTION { for_va },
                endpoint.memory.len() as DAT_VLEN,
                ia.pz,
                DAT_MEM_PRIV_ALL_FLAG,
                DAT_VA_TYPE_VA,
                &mut endpoint.lmr,
                &mut endpoint.local_key,
                &mut endpoint.remote_key,
                &mut 0,
                &mut 0,
            ))?;
            call!(dat_ep_create(
                ia.handle,
                ia.pz,
                endpoint.receives.handle,
                endpoint.requests.handle,
                endpoint.connection.handle,
                &mut attributes,
                &mut endpoint.handle,
            ))?;
        }
        Ok(endpoint)
    }

    /// The first `length` bytes of a buffer.
    pub fn buffer(&self, index: usize, length: usize) -> &[Cell<u8>] {
        &self.memory[index * self.buffer_size..][..self.buffer_size][..length]
    }

    pub fn window(&self, index: usize) -> Window {
        Window {
            address: self.buffer(index, 0).as_ptr() as u64,
            key: self.remote_key,
        }
    }

    /// Connects, and returns the peer's private data.
    pub fn connect(
        &self,
        mut to: Address,
        qualifier: u64,
        data: &[u8],
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        // SAFETY: the address is whole, and `data` is only read, during the call.
        unsafe {
            call!(dat_ep_connect(
                self.handle,
                (&raw mut to).cast(),
                qualifier,
                microseconds(Some(timeout)),
                data.len().try_into()?,
                data.as_ptr().cast_mut().cast(),
                DAT_QOS_BEST_EFFORT,
                DAT_CONNECT_DEFAULT_FLAG,
            ))?;
        }
        self.established(2 * timeout)
    }

    pub fn accept(&self, mut request: Request, data: &[u8], timeout: Duration) -> Result<()> {
        let handle = request.handle.take().unwrap_or(ptr::null_mut());
        let (size, data) = (data.len().try_into()?, data.as_ptr().cast_mut().cast());
        // SAFETY: the handles are live, and `data` is only read, during the call.
        unsafe { call!(dat_cr_accept(handle, self.handle, size, data))? };
        self.established(timeout).map(drop)
    }

    fn established(&self, timeout: Duration) -> Result<Vec<u8>> {
        let event = self.connection.next(Some(timeout))?;
        let event = event.ok_or("the peer did not answer")?;
        let problem = match event.event_number {
            // SAFETY: the event number selects the member, whose data lives with the endpoint.
            DAT_CONNECTION_EVENT_ESTABLISHED => unsafe {
                let event = event.event_data.connect_event_data;
                return Ok(copied(event.private_data.cast(), event.private_data_size));
            },
            DAT_CONNECTION_EVENT_PEER_REJECTED => "the peer refused",
            DAT_CONNECTION_EVENT_NON_PEER_REJECTED => "nothing listens there",
            DAT_CONNECTION_EVENT_UNREACHABLE => "the peer is unreachable",
            DAT_CONNECTION_EVENT_TIMED_OUT => "the peer did not answer",
            _ => "the connection broke",
        };
        Err(problem.into())
    }

    fn segment(&self, index: usize, length: usize) -> (DAT_LMR_TRIPLET, DAT_DTO_COOKIE) {
        let segment = DAT_LMR_TRIPLET {
            virtual_address: self.buffer(index, length).as_ptr() as DAT_VADDR,
            segment_length: length as DAT_SEG_LENGTH,
            lmr_context: self.local_key,
        };
        (segment, DAT_DTO_COOKIE { as_64: 0 })
    }

    pub fn post_receive(&self, index: usize) -> Result<()> {
        let (mut local, cookie) = self.segment(index, self.buffer_size);
        // SAFETY: the segment lies in memory that outlives the endpoint.
        unsafe { call!(dat_ep_post_recv(self.handle, 1, &mut local, cookie, 0)) }
    }

    pub fn post_send(&self, index: usize, length: usize) -> Result<()> {
        let (mut local, cookie) = self.segment(index, length);
        // SAFETY: as for a receive.
        unsafe { call!(dat_ep_post_send(self.handle, 1, &mut local, cookie, 0)) }
    }

    pub fn post_write(&self, index: usize, length: usize, to: Window) -> Result<()> {
        let ((mut local, cookie), mut to) = (self.segment(index, length), to.first(length));
        // SAFETY: as for a receive.
        unsafe {
            call!(dat_ep_post_rdma_write(
                self.handle,
                1,
                &mut local,
                cookie,
                &mut to,
                0
            ))
        }
    }

    pub fn post_read(&self, index: usize, length: usize, from: Window) -> Result<()> {
        let ((mut local, cookie), mut from) = (self.segment(index, length), from.first(length));
        // SAFETY: as for a receive.
        unsafe {
            call!(dat_ep_post_rdma_read(
                self.handle,
                1,
                &mut local,
                cookie,
                &mut from,
                0
            ))
        }
    }

    /// The length of the next message, or `None` if the connection has ended.
    pub fn received(&self, timeout: Duration) -> Result<Option<usize>> {
        completion(self.receives.next(Some(timeout))?)
    }

    /// The same with no timeout, and `None` too once the caller `has_other_work`.
    pub fn received_unless(
        &self,
        mut has_other_work: impl FnMut() -> bool,
    ) -> Result<Option<usize>> {
        const ASK_EVERY: Duration = Duration::from_millis(100);
        loop {
            match self.receives.next(Some(ASK_EVERY))? {
                None if has_other_work() => return Ok(None),
                None => {}
                event => return completion(event),
            }
        }
    }

    /// Waits for the oldest request.
    pub fn completed(&self, timeout: Duration) -> Result<()> {
        let length = completion(self.requests.next(Some(timeout))?)?;
        length
            .map(drop)
            .ok_or_else(|| "the connection ended".into())
    }
}

fn completion(event: Option<DAT_EVENT>) -> Result<Option<usize>> {
    let event = event.ok_or("the peer stopped answering")?;
    // SAFETY: a DTO queue holds only this member.
    let done = unsafe { event.event_data.dto_completion_event_data };
    match done.status {
        DAT_DTO_SUCCESS => Ok(Some(done.transfered_length as usize)),
        DAT_DTO_ERR_FLUSHED => Ok(None),
        status => Err(format!("a transfer failed with completion status {status}").into()),
    }
}

impl Window {
    fn first(self, length: usize) -> DAT_RMR_TRIPLET {
        DAT_RMR_TRIPLET {
            virtual_address: self.address,
            segment_length: length as DAT_SEG_LENGTH,
            rmr_context: self.key,
        }
    }
}

impl Drop for Endpoint<'_> {
    fn drop(&mut self) {
        // SAFETY: each handle that is set is live, and not used again.
        unsafe {
            if !self.handle.is_null() {
                dat_ep_disconnect(self.handle, DAT_CLOSE_ABRUPT_FLAG);
                dat_ep_free(self.handle);
            }
            if !self.lmr.is_null() && dat_lmr_free(self.lmr) != DAT_SUCCESS {
                // Memory that is still registered may still be written.
                mem::forget(mem::take(&mut self.memory));
            }
        }
    }
}
