// A Worker that answers each buffer that it is handed with its size.
self.onmessage = ({ data }) => self.postMessage(data.byteLength);
