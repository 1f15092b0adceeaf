//! The name of a `Method`, as the JVM's own perf map would have it.

use super::structs::Structs;
use crate::runtimes::memory::Memory;

/// `None` unless all that `method` points to holds together, so any word may be tried.
pub(super) fn name(memory: &mut dyn Memory, structs: &Structs, method: u64) -> Option<String> {
    let fixed_part = memory.u64(method, structs.const_method)?;
    let pool = memory.u64(fixed_part, structs.constants)?;
    let mut constant = |index_field| {
        let index = memory.u16(fixed_part, index_field)?;
        let entry = memory.u64(pool.checked_add(structs.pool_entries)?, 8 * u64::from(index))?;
        symbol(memory, structs, entry)
    };
    let (signature, name) = (constant(structs.signature_index)?, constant(structs.name_index)?);
    let class = memory.u64(pool, structs.pool_holder)?;
    let class_name = memory.u64(class, structs.class_name)?;
    declaration(&symbol(memory, structs, class_name)?, &name, &signature)
}

fn symbol(memory: &mut dyn Memory, structs: &Structs, symbol: u64) -> Option<String> {
    let (length, mut bytes) = (memory.u16(symbol, structs.symbol_length)?, Vec::new());
    memory.append(symbol, structs.symbol_body, length.into(), &mut bytes)?;
    (!bytes.is_empty() && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

fn declaration(class: &str, name: &str, signature: &str) -> Option<String> {
    let (parameters, result) = signature.strip_prefix('(')?.split_once(')')?;
    let [result] = &types(result)?[..] else { return None };
    Some(format!("{result} {}.{name}({})", class.replace('/', "."), types(parameters)?.join(", ")))
}

/// Reads the descriptors of section 4.3.2 of the JVM's specification.
fn types(mut descriptors: &str) -> Option<Vec<String>> {
    let mut types = Vec::new();
    while !descriptors.is_empty() {
        let element = descriptors.trim_start_matches('[');
        let (letter, rest) = element.split_at_checked(1)?;
        let (name, rest) = match letter {
            "L" => rest.split_once(';')?,
            "B" => ("byte", rest),
            "C" => ("char", rest),
            "D" => ("double", rest),
            "F" => ("float", rest),
            "I" => ("int", rest),
            "J" => ("long", rest),
            "S" => ("short", rest),
            "V" => ("void", rest),
            "Z" => ("boolean", rest),
            _ => return None,
        };
        types.push(name.replace('/', ".") + &"[]".repeat(descriptors.len() - element.len()));
        descriptors = rest;
    }
    Some(types)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_reads_as_a_declaration_and_other_text_does_not() {
        let read = |signature| declaration("a/B", "c", signature);
        assert_eq!(
            read("(I[[Ljava/lang/String;Z)[J").unwrap(),
            "long[] a.B.c(int, java.lang.String[][], boolean)"
        );
        assert_eq!(read("()V").unwrap(), "void a.B.c()");
        assert_eq!(["", "(I", "(I)", "(Q)V", "(La)V", "()VV", "([)V", "(é)V"].map(read), [const { None }; 8]);
    }
}
