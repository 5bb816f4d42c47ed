using System.IO;
using System.Linq;
using System.Xml.Linq;
using UnityEditor;
using UnityEditor.Build;
using UnityEditor.Build.Reporting;
using UnityEditor.UnityLinker;

namespace Palmier.Unity
{
    /// <summary>
    /// Writes a link.xml for the types with <see cref="SharedStateAttribute"/>. Unity ignores one that lies in a
    /// package.
    /// </summary>
    internal sealed class KeepSharedStates : IUnityLinkerProcessor
    {
        public int callbackOrder => 0;

        public string GenerateAdditionalLinkXmlFile(BuildReport report, UnityLinkerBuildPipelineData data)
        {
            var assemblies = TypeCache.GetTypesWithAttribute<SharedStateAttribute>()
                .GroupBy(type => type.Assembly.GetName().Name)
                .Select(types => new XElement("assembly", new XAttribute("fullname", types.Key),
                    types.Select(type => Keep("type", type.FullName))));
            string path = Path.GetFullPath("Temp/Palmier.link.xml");
            new XElement("linker", Keep("assembly", "Palmier.Managed"), assemblies).Save(path);
            return path;
        }

        private static XElement Keep(string kind, string name) =>
            new(kind, new XAttribute("fullname", name.Replace('+', '/')), new XAttribute("preserve", "all"));
    }
}
