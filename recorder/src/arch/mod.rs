pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
